#include "nvtx/profiler_sink.h"

#include <pthread.h>

#include <string>
#include <thread>

#include "nvtx/hot_path.h"
#include "nvtx/range_stack.h"
#include "wire/annotation.h"

namespace torch_nvtx {
namespace {

using wire::Meaning;
using wire::annotation::Type;
using Number = std::optional<std::uint64_t>;

// Which run of a profiler is listening, or 0 for none.
std::atomic<std::uint64_t> current_run{0};
std::atomic<int> threads_in_profiler{0};

// One of these two is set during a run. The log is not freed at exit, when threads may still write.
const TorchNvtxProfiler* programs_profiler = nullptr;
std::shared_ptr<AnnotationLog>& current_log() {
  static auto& instance = *new std::shared_ptr<AnnotationLog>;
  return instance;
}

// A child has a copy of the profiler, which would fill up and never be saved.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function
[[maybe_unused]] const int stops_in_child = pthread_atfork(nullptr, nullptr, [] {
  current_run = 0;
  threads_in_profiler = 0;
});

// Holds up stop_annotating() while a thread writes into the profiler's memory.
struct Writing {
  Writing() { ++threads_in_profiler; }
  ~Writing() { --threads_in_profiler; }
  Writing(const Writing&) = delete;
  Writing(Writing&&) = delete;
  Writing& operator=(const Writing&) = delete;
  Writing& operator=(Writing&&) = delete;
};

[[gnu::noinline]] void* begin_in_programs_profiler(const char* domain, std::string_view message,
                                                   std::int64_t number) {
  std::string& name = per_thread<std::string>();
  wire::annotation::write_name(name, domain, message);
  return programs_profiler->begin(name.c_str(), number);
}

// The domain's name must never be freed.
TorchNvtxAnnotation begin_numbered(const char* domain, std::string_view message,
                                   std::int64_t number) {
  const Writing writing;
  const std::uint64_t run = current_run;
  if (run == 0) {
    return {};
  }
  return {programs_profiler != nullptr ? begin_in_programs_profiler(domain, message, number)
                                       : current_log()->begin(domain, message, number),
          run};
}

TorchNvtxAnnotation begin(Type type, Meaning meaning, const Domain& domain,
                          const std::string& message, Number payload) {
  const std::string& name = domain.name();
  return begin_numbered(name.c_str(), message,
                        wire::annotation::number(type, meaning, !name.empty(), payload));
}

void start_run() {
  static std::uint64_t runs = 0;
  current_run = ++runs;
}

Number payload_of(const Label& label) {
  const auto* natural = std::get_if<std::uint64_t>(&label.style().payload);
  return natural != nullptr ? Number(*natural) : std::nullopt;
}

void instant(Type type, const Label& label, Phase phase, Number payload) {
  end_annotation(
      begin(type, label.style().meaning, label.domain(phase), label.message(phase), payload));
}

class ProfilerSink final : public Sink {
 public:
  TORCH_NVTX_HOT_PATH void push(const OpenRange& range) override {
    if (current_run.load(std::memory_order_relaxed) == 0) {  // as in a capture outside a window
      range.in_sink = {};
      return;
    }
    const Domain& domain = *range.domain;
    if (const Label* label = range.label.get()) {
      range.in_sink =
          begin(Type::kRange, label->meaning(range.phase), domain, label->message(range.phase),
                range.id != 0 ? range.id : payload_of(*label));
    } else {
      range.in_sink = begin(Type::kRange, range.meaning, domain, *range.text, {});
    }
  }

  TORCH_NVTX_HOT_PATH void pop(const OpenRange& range) override { end_annotation(range.in_sink); }

  std::uint64_t start(const Label& label) override {
    const std::uint64_t id = ++last_started_;
    instant(Type::kStart, label, Phase::kForward, id);
    return id;
  }

  void end(const Label& label, std::uint64_t started) override {
    instant(Type::kEnd, label, Phase::kForward, started);
  }

  void mark(const Label& label, Phase phase) override {
    instant(Type::kMark, label, phase, payload_of(label));
  }

  void mark_text(Meaning meaning, const std::string& text) override {
    end_annotation(begin(Type::kMark, meaning, Domain::of(meaning), text, {}));
  }

  void state_fact(const std::string& text) override {
    end_annotation(
        begin(Type::kFact, Meaning::kProgram, Domain::named(wire::kLoopDomain), text, {}));
  }

  void state_new_fact(const std::string& text) override { state_fact(text); }

  std::uint64_t recording() override { return current_run; }

  void name_this_thread(const std::string& /*name*/) override {}

 private:
  std::atomic<std::uint64_t> last_started_{0};
};

}  // namespace

Sink* profiler_sink() {
  static Sink* const sink = new ProfilerSink;
  return sink;
}

void start_annotating(const TorchNvtxProfiler* programs) {
  stop_annotating();
  programs_profiler = programs;
  start_run();
}

std::shared_ptr<AnnotationLog> start_logging() {
  stop_annotating();
  current_log() = std::make_shared<AnnotationLog>();
  start_run();
  return current_log();
}

void stop_annotating() {
  current_run = 0;
  while (threads_in_profiler > 0) {
    std::this_thread::yield();
  }
  current_log().reset();
  programs_profiler = nullptr;
}

TorchNvtxAnnotation begin_programs_annotation(const char* name) {
  return begin_numbered("", name, AnnotationLog::kNoNumber);
}

void end_annotation(TorchNvtxAnnotation annotation) {
  if (annotation.begun == nullptr) {
    return;
  }
  const Writing writing;
  // A RecordFunction cannot be destroyed without ending, so one that outlives its run is leaked.
  if (annotation.run != current_run) {
    return;
  }
  if (programs_profiler != nullptr) {
    programs_profiler->end(annotation.begun);
  } else {
    AnnotationLog::end(*static_cast<AnnotationLog::Entry*>(annotation.begun));
  }
}

}  // namespace torch_nvtx
