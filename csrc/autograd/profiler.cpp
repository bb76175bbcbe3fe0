#include "autograd/profiler.h"

#include <ATen/record_function.h>
#include <pthread.h>

#include <atomic>
#include <memory>
#include <thread>

namespace torch_nvtx {
namespace {

// Which run of a profiler is listening, or 0 for none.
std::atomic<std::uint64_t> current_run{0};
std::atomic<int> threads_in_profiler{0};

// Holds up stop_annotating() while a thread writes into the profiler's memory.
struct Writing {
  Writing() { ++threads_in_profiler; }
  ~Writing() { --threads_in_profiler; }
  Writing(const Writing&) = delete;
  Writing(Writing&&) = delete;
  Writing& operator=(const Writing&) = delete;
  Writing& operator=(Writing&&) = delete;
};

struct Annotation {
  at::RecordFunction event{at::RecordScope::USER_SCOPE};
  std::uint64_t run = current_run;
};

void* begin_annotation(const char* name, std::int64_t number) {
  const Writing writing;
  auto annotation = std::make_unique<Annotation>();
  if (annotation->run == 0 || !annotation->event.isActive()) {
    return nullptr;
  }
  annotation->event.before(name, number);
  return annotation.release();
}

void end_annotation(void* begun) {
  const Writing writing;
  auto* annotation = static_cast<Annotation*>(begun);
  // A RecordFunction cannot be destroyed without ending, so one that outlives its run is leaked.
  if (annotation->run == current_run) {
    delete annotation;
  }
}

}  // namespace

const TorchNvtxProfiler& profiler() {
  static const TorchNvtxProfiler table{[] { return current_run != 0; }, begin_annotation,
                                       end_annotation};
  return table;
}

void start_annotating() {
  // A child has a copy of the profiler, which would fill up and never be saved.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    current_run = 0;
    threads_in_profiler = 0;
  });
  static std::uint64_t runs = 0;
  current_run = ++runs;
}

void stop_annotating() {
  current_run = 0;
  while (threads_in_profiler > 0) {
    std::this_thread::yield();
  }
}

}  // namespace torch_nvtx
