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

// Its handlers are registered as the library loads, since doing so waits for a fork that is under
// way.
template <typename Tag, typename Mutex>
struct HeldAcrossFork {
  static inline Mutex mutex;
  // NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function
  static inline const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
};

// One mutex per Tag, held across fork() so that no child inherits it locked by a thread that the
// child does not have. A fork takes these and the profiler's own in any order. So while holding
// one, never lock another, and never emit an event.
template <typename Tag, typename Mutex = std::mutex>
Mutex& fork_safe_mutex() {
  static_cast<void>(&HeldAcrossFork<Tag, Mutex>::registered);
  return HeldAcrossFork<Tag, Mutex>::mutex;
}

}  // namespace torch_nvtx
