#pragma once

#include <pthread.h>

#include <mutex>

namespace torch_nvtx {

// One mutex per Tag, held across fork() so that no child inherits it locked by a thread that the
// child does not have. Never lock one of these while holding another: fork takes them in any order.
template <typename Tag>
std::mutex& fork_safe_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace torch_nvtx
