#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

namespace torch_nvtx::recorder {

// With TORCH_NVTX_WINDOW_FILE set, events are written only while a capture range is open. As under
// nsys, any process's range counts for all, so that DataLoader workers are recorded too.
// `torch-nvtx profile` holds it open where it records everything, and shuts it at the limit.
class Window {
 public:
  Window() {
    const char* path = std::getenv("TORCH_NVTX_WINDOW_FILE");  // NOLINT(concurrency-mt-unsafe)
    const int file = path != nullptr ? ::open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0) {
      return;
    }
    if (ftruncate(file, sizeof(Shared)) == 0) {
      void* shared = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
      shared_ = shared != MAP_FAILED ? static_cast<Shared*>(shared) : nullptr;
    }
    ::close(file);
  }

  [[nodiscard]] bool is_open() const {
    return shared_ == nullptr || (shared_->open_ranges > 0 && shared_->is_shut == 0);
  }
  [[nodiscard]] int number() const { return shared_ != nullptr ? shared_->number.load() : 0; }
  void open() { add(1); }
  void close() { add(-1); }

 private:
  using Count = std::atomic<int>;
  static_assert(Count::is_always_lock_free, "a lock would not be shared between processes");

  // torch_nvtx/record/_backends.py writes these too.
  struct Shared {
    Count open_ranges;
    Count number;  // of the window that `torch-nvtx trigger` asked for last, or 0
    Count is_shut;
  };

  void add(int change) {
    if (shared_ != nullptr) {
      shared_->open_ranges += change;
    }
  }

  Shared* shared_ = nullptr;
};

}  // namespace torch_nvtx::recorder
