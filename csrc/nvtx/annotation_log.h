// Keeps the annotations of our own torch.profiler recordings, and writes them as Kineto would.
//
// torch.profiler would keep each name in a small block from malloc. Such blocks land between the
// program's tensors and stop that space from being reused: 2.5 GB in 100 steps. So the log has
// large blocks of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string_view>
#include <vector>

#include "nvtx/cycle_clock.h"

namespace torch_nvtx {

class AnnotationLog {
 public:
  static constexpr std::int64_t kNoNumber = -1;

  // Its message follows it.
  struct Entry {
    std::int64_t start;  // in cycles
    std::int64_t end;    // 0 while it is open
    std::int64_t number;
    const char* domain;
    std::int32_t thread;
    std::uint32_t message_size;
  };

  AnnotationLog() = default;
  ~AnnotationLog();
  AnnotationLog(const AnnotationLog&) = delete;
  AnnotationLog(AnnotationLog&&) = delete;
  AnnotationLog& operator=(const AnnotationLog&) = delete;
  AnnotationLog& operator=(AnnotationLog&&) = delete;

  // Any thread may call these. Null if there is no memory. The domain's name is not copied.
  Entry* begin(const char* domain, std::string_view message, std::int64_t number);
  static void end(Entry& entry) { entry.end = cycles(); }

  [[nodiscard]] bool is_empty() const { return blocks_.empty(); }

  // Call it as torch.profiler stops, since each of the two then fits its clock to Unix time.
  void stop_clock() { stopped_ = read_both_clocks(); }

  // Each event with a comma before it, and its time counted from `base`. False on an error.
  bool write(std::FILE* file, std::int64_t base) const;

 private:
  struct Block {
    char* memory;
    std::size_t size;
    std::size_t used;
  };

  void* take(std::size_t bytes);

  std::vector<Block> blocks_;
  ClockReading started_ = read_both_clocks();
  ClockReading stopped_;
};

}  // namespace torch_nvtx
