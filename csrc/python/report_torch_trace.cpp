// Reads torch.profiler's events. They come in no order, so most wait here until the file's end.
#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "python/report_traces.h"
#include "python/torch_signature.h"
#include "report/operator_label.h"
#include "wire/annotation.h"
#include "wire/wire.h"

namespace torch_nvtx::report {
namespace {

constexpr std::string_view kModule = "nn.Module: ";
constexpr std::uint64_t kProcess = kTorchTraceProcess << kThreadBits;

// The names with a capital are from 2021.
bool is_work(std::string_view category) {
  return category == "kernel" || category == "gpu_memcpy" || category == "gpu_memset" ||
         category == "Kernel" || category == "Memcpy" || category == "Memset";
}

bool is_runtime_call(std::string_view category) {
  return category == "cuda_runtime" || category == "cuda_driver" || category == "Runtime";
}

// Before annotations had a category of their own, these were among the operators.
bool is_torchs_annotation(std::string_view name) {
  return starts_with(name, "ProfilerStep#") || starts_with(name, "Optimizer.") ||
         starts_with(name, "enumerate(DataLoader)");
}

// As nsys's reader names them.
std::string_view copy_name(std::string_view name) {
  const auto has = [name](std::string_view part) { return name.find(part) != name.npos; };
  if (has("Memset")) {
    return "[memset]";
  }
  if (has("HtoD") || has("DtoH")) {
    return has("HtoD") ? "[copy host to device]" : "[copy device to host]";
  }
  return has("DtoD") ? "[copy on device]" : "[copy]";
}

class TorchTrace final : public TraceReader {
 public:
  using TraceReader::TraceReader;

  bool finish() override {
    for (auto& [id, started] : started_) {
      if (started.annotation) {
        add_ours(*started.annotation, started.thread, started.start, started.end);
      }
    }
    // Our own recordings show what nsys would. Ours also stand in for torch's modules and steps.
    if (!is_our_recording_) {
      add_all(annotations_);
      add_operators();
    }
    if (!has_our_layers_) {
      add_modules();
    }
    if (!has_our_steps_ && !is_our_recording_) {
      add_steps();
    }
    for (const auto& [correlation, work] : work_) {
      const bool is_from_before = correlation && has_launches_ && *correlation < first_launch_;
      timeline().add_work(kProcess, correlation, work, std::nullopt, is_from_before);
    }
    return is_known_;
  }

 protected:
  void add_event(const JsonObject& event) override {
    const std::string_view type = event.text_or_empty(type_);
    if (type == "M") {
      if (event.text_or_empty(name_) == "thread_name" &&
          event.object(arguments_).text_or_empty(name_).find("(pt_autograd") != std::string::npos) {
        timeline().name_autograd_thread(thread_of(event));
      }
      return;
    }
    if (type == "i") {
      add_memory_event(event);
    }
    if (type != "X") {
      return;
    }
    const std::string_view category = event.text_or_empty(category_);
    if (category == "cpu_op" || category == "Operator" || category == "user_annotation") {
      add_cpu_event(event, category == "user_annotation");
    } else if (is_runtime_call(category)) {
      add_runtime_call(event);
    } else if (is_work(category)) {
      add_work(event, category != "kernel" && category != "Kernel");
    } else if (category == "python_function") {
      if (const auto name = event.text(name_); starts_with(name, kModule)) {
        modules_.push_back(
            range_of(event, Role::kForward, wire::kForwardDomain, name.substr(kModule.size())));
      }
    } else if (category != "Trace") {
      return;
    }
    is_known_ = true;
  }

 private:
  struct Started {
    std::optional<wire::annotation::Annotation> annotation;
    std::uint64_t thread = 0;
    Time start = 0;
    std::optional<Time> end;
  };

  // Threads' ids may be negative, huge or texts, so they are numbered anew. The main one is 1.
  std::uint64_t thread_of(const JsonObject& event) {
    const auto id_at = [&event](const Key& key) {
      const auto number = event.whole(key);
      return number ? std::to_string(*number) : std::string(event.text_or_empty(key));
    };
    const std::string id = id_at(thread_);
    auto found = threads_.find(id);
    if (found == threads_.end()) {
      if (threads_.size() >= kMaxThreads) {
        throw BadProfile("it has more threads than the limit of " + std::to_string(kMaxThreads));
      }
      const bool is_main = id == id_at(process_);
      found = threads_.emplace(id, is_main ? kTorchTraceProcess : threads_.size() + 2).first;
    }
    return kProcess | found->second;
  }

  // torch ends what was still open when it stopped, and says so.
  [[nodiscard]] std::optional<Time> end_of(const JsonObject& event) const {
    if (event.object(arguments_).find(finished_) == Py_False) {
      return std::nullopt;
    }
    return event.microseconds(time_) + event.microseconds(duration_);
  }

  Range range_of(const JsonObject& event, Role role, std::string_view domain,
                 std::string_view name) {
    Range range = timeline().make_range(thread_of(event), event.microseconds(time_), end_of(event));
    range.role = role;
    range.domain = timeline().strings.intern(domain);
    range.name = timeline().strings.intern(name);
    return range;
  }

  void add_cpu_event(const JsonObject& event, bool is_annotation) {
    const std::string_view name = event.text(name_);
    const JsonObject arguments = event.object(arguments_);
    const auto sequence = arguments.whole(sequence_);
    if (sequence && wire::annotation::is_ours(*sequence)) {
      take_ours(wire::annotation::parse(name, *sequence), event);
    } else if (starts_with(name, "ProfilerStep#")) {
      steps_.push_back(range_of(event, Role::kStep, wire::kLoopDomain, wire::kStepRange));
    } else if (starts_with(name, "nccl:") || starts_with(name, "gloo:")) {
      annotations_.push_back(range_of(event, Role::kCommunication, "", name));
    } else if (is_annotation || is_torchs_annotation(name)) {
      annotations_.push_back(range_of(event, Role::kPlain, "", name));
    } else {
      const bool is_engine = starts_with(name, kEnginePrefix);
      Range& range =
          operators_.emplace_back(range_of(event, is_engine ? Role::kEngine : Role::kOperator, "",
                                           name.substr(is_engine ? kEnginePrefix.size() : 0)));
      range.number = sequence.value_or(-1) >= 0 ? sequence : std::nullopt;
      range.in_backward = arguments.whole(forward_thread_).value_or(0) != 0;
      has_engine_events_ |= is_engine;
      if (arguments.find(sizes_) != nullptr && range.closed &&
          name.find("::") != std::string_view::npos &&
          name.find("autograd::") == std::string_view::npos) {
        timeline().add_operation(
            thread_of(event), range.start, range.end,
            signature_of(name, arguments.find(sizes_), arguments.find(strides_),
                         arguments.find(types_), arguments.find(values_)),
            false);
      }
    }
  }

  void take_ours(wire::annotation::Annotation found, const JsonObject& event) {
    using wire::annotation::Type;
    const Time time = event.microseconds(time_);
    if (found.type == Type::kFact) {
      is_our_recording_ |= starts_with(found.message, wire::kRecordingFact);
      timeline().add_fact(kProcess, found.message);
    } else if (found.type == Type::kEnd) {
      started_[found.payload.value_or(0)].end = time;
    } else if (found.type == Type::kStart) {
      Started& started = started_[std::exchange(found.payload, std::nullopt).value_or(0)];
      started = {std::move(found), thread_of(event), time, started.end};
    } else {
      add_ours(found, thread_of(event), time, end_of(event));
    }
  }

  void add_ours(const wire::annotation::Annotation& found, std::uint64_t thread, Time start,
                std::optional<Time> end) {
    using wire::annotation::Type;
    Event event{start,         end, thread,        domain_number(thread, found.domain),
                found.message, 0,   found.payload, found.meaning};
    if (found.type == Type::kMark) {
      timeline().add_mark(event);
      return;
    }
    has_our_layers_ |= found.meaning == wire::Meaning::kLayerForward;
    has_our_steps_ |= end && found.meaning == wire::Meaning::kStep;
    timeline().add_range(event);
  }

  void add_memory_event(const JsonObject& event) {
    const std::string_view name = event.text_or_empty(name_);
    if (name != "[memory]" && name != "[OutOfMemory]") {
      return;
    }
    const JsonObject arguments = event.object(arguments_);
    const auto bytes = arguments.whole(bytes_);
    const auto total = arguments.whole(total_);
    const bool is_cpu = arguments.whole(device_type_).value_or(0) == 0;
    if (bytes && total) {
      timeline().add_memory_event(
          thread_of(event), event.microseconds(time_),
          {name == "[memory]" ? MemoryEvent::kChange : MemoryEvent::kOutOfMemory,
           is_cpu ? wire::kCpu : arguments.whole(device_id_).value_or(0),
           static_cast<std::uint64_t>(arguments.whole(address_).value_or(0)), *bytes, *total});
    }
  }

  void add_runtime_call(const JsonObject& event) {
    if (const auto correlation = event.object(arguments_).whole(correlation_)) {
      timeline().add_launch(thread_of(event), *correlation, event.microseconds(time_));
      const Time start = event.microseconds(time_);
      timeline().add_wait(thread_of(event), *correlation, start,
                          start + event.microseconds(duration_), event.text(name_));
      first_launch_ = has_launches_ ? std::min(first_launch_, *correlation) : *correlation;
      has_launches_ = true;
    }
  }

  void add_work(const JsonObject& event, bool is_copy) {
    const JsonObject arguments = event.object(arguments_);
    Work work;
    work.start = event.microseconds(time_);
    work.end = work.start + event.microseconds(duration_);
    work.name =
        timeline().strings.intern(is_copy ? copy_name(event.text(name_)) : event.text(name_));
    // A copy between devices names three, of which this is the one that made it.
    work.device = arguments.whole(device_).value_or(arguments.whole(copying_device_).value_or(0));
    work.stream = arguments.whole(stream_).value_or(0);
    work.is_copy = is_copy;
    work_.emplace_back(arguments.whole(correlation_), work);
  }

  void add_all(const std::vector<Range>& ranges) {
    for (const Range& range : ranges) {
      timeline().add_range(range);
    }
  }

  // Before torch 1.10 a backward node has no event of the engine's around it, and stands in for
  // one.
  void add_operators() {
    for (Range& range : operators_) {
      if (std::exchange(range.in_backward, false) && !has_engine_events_) {
        range.role = Role::kEngine;
      }
    }
    add_all(operators_);
  }

  // torch names a module by its class and a number, as in Conv2d_0.
  void add_modules() {
    std::set<Index> names;
    for (const Range& range : modules_) {
      if (const std::string& name = timeline().strings[range.name];
          names.insert(range.name).second) {
        timeline().add_fact(kProcess, "class " + name.substr(0, name.rfind('_')) + ": " + name);
      }
    }
    add_all(modules_);
  }

  // When a loop ends, its profiler's last step holds only what came after the loop.
  void add_steps() {
    std::sort(steps_.begin(), steps_.end(),
              [](const Range& a, const Range& b) { return a.start < b.start; });
    const auto size_of = [this](const Range& step) {
      return std::count_if(operators_.begin(), operators_.end(), [&step](const Range& range) {
        return step.start <= range.start && range.start < step.end;
      });
    };
    if (steps_.size() > 1 && 2 * size_of(steps_.back()) < size_of(steps_[steps_.size() - 2])) {
      steps_.back().closed = false;
    }
    add_all(steps_);
  }

  static constexpr std::size_t kMaxThreads = 1'000'000;

  Key type_{"ph"}, process_{"pid"}, thread_{"tid"}, time_{"ts"}, duration_{"dur"};
  Key category_{"cat"}, name_{"name"}, arguments_{"args"}, finished_{"finished"};
  Key sequence_{"Sequence number"}, forward_thread_{"Fwd thread id"};
  Key sizes_{"Input Dims"}, strides_{"Input Strides"}, types_{"Input type"},
      values_{"Concrete Inputs"};
  Key bytes_{"Bytes"}, total_{"Total Allocated"}, address_{"Addr"};
  Key device_type_{"Device Type"}, device_id_{"Device Id"};
  Key correlation_{"correlation"}, device_{"device"}, copying_device_{"inDevice"},
      stream_{"stream"};

  std::map<std::string, std::uint64_t> threads_;
  std::map<std::uint64_t, Started> started_;
  std::vector<Range> operators_, annotations_, modules_, steps_;
  std::vector<std::pair<std::optional<std::int64_t>, Work>> work_;
  std::int64_t first_launch_ = 0;  // its correlation id
  bool has_launches_ = false;
  bool has_engine_events_ = false;
  bool has_our_layers_ = false;
  bool has_our_steps_ = false;
  bool is_our_recording_ = false;
  bool is_known_ = false;
};

}  // namespace

std::unique_ptr<TraceReader> read_torch_trace(Timeline& timeline) {
  return std::make_unique<TorchTrace>(timeline);
}

}  // namespace torch_nvtx::report
