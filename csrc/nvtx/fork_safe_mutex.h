#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <thread>

namespace torch_nvtx {

// For a lock that every event takes, and holds for only a few instructions.
class SpinLock {
 public:
  void lock() {
    while (is_locked_.exchange(true, std::memory_order_acquire)) {
      std::this_thread::yield();
    }
  }
  void unlock() { is_locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_locked_{false};
};

// One mutex per Tag, held across fork() so that no child inherits it locked by a thread that the
// child does not have. Never lock one of these while holding another: fork takes them in any order.
template <typename Tag, typename Mutex = std::mutex>
Mutex& fork_safe_mutex() {
  static Mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace torch_nvtx
