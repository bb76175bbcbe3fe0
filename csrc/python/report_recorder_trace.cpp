// Reads the built-in recorder's events, and joins each beginning to its end.
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "python/report_traces.h"
#include "report/operator_label.h"

namespace torch_nvtx::report {
namespace {

class RecorderTrace final : public TraceReader {
 public:
  using TraceReader::TraceReader;

  bool finish() override {
    for (const auto& [place, stack] : pushed_) {
      for (const Begun& begun : stack) {
        close(begun, std::nullopt);
      }
    }
    for (const auto& [id, begun] : started_) {
      close(begun, std::nullopt);
    }
    return true;
  }

 protected:
  void add_event(const JsonObject& event) override {
    const std::string_view type = event.text(type_);
    const auto process = event.whole(process_);
    if (!process) {
      throw BadEvent();
    }
    const auto thread = static_cast<std::uint64_t>(*process) << kThreadBits |
                        static_cast<std::uint64_t>(event.whole(thread_).value_or(0));
    if (type == "M") {
      add_name(event, thread);
      return;
    }
    // Chrome's other types, such as counters and flows, have no part in a report.
    if (type.size() != 1 || std::string_view("BEbeXiIn").find(type) == std::string_view::npos) {
      return;
    }
    const Time time = event.microseconds(time_);
    const std::int64_t domain =
        domain_number(thread, type == "X" ? event.text_or_empty(domain_) : event.text(domain_));
    if (type == "E") {
      if (auto& stack = pushed_[{thread, domain}]; !stack.empty()) {
        close(stack.back(), time);
        stack.pop_back();
      }
    } else if (type == "e") {
      if (const auto begun = started_.extract(id_of(event, *process))) {
        close(begun.mapped(), time);
      }
    } else if (Begun begun = describe(event, time, thread, domain); type == "B") {
      pushed_[{thread, domain}].push_back(std::move(begun));
    } else if (type == "b") {
      started_[id_of(event, *process)] = std::move(begun);
    } else if (type == "X") {
      close(begun, time + event.microseconds(duration_));
    } else {
      timeline().add_mark(begun.event);
    }
  }

 private:
  struct Begun {
    Event event;
    pybind11::object name;  // owns the event's text
  };
  using Id = std::pair<std::int64_t, std::string>;

  [[nodiscard]] Id id_of(const JsonObject& event, std::int64_t process) const {
    return {process, std::string(event.object(id_).text(local_))};
  }

  [[nodiscard]] Begun describe(const JsonObject& event, Time time, std::uint64_t thread,
                               std::int64_t domain) const {
    const JsonObject arguments = event.object(arguments_);
    const auto category = static_cast<std::uint32_t>(arguments.whole(category_).value_or(0));
    auto payload = arguments.whole(payload_);
    payload = payload.value_or(0) >= 0 ? payload : std::nullopt;
    return {{time, std::nullopt, thread, domain, event.text(name_), category, payload},
            pybind11::reinterpret_borrow<pybind11::object>(event.find(name_))};
  }

  void close(const Begun& begun, std::optional<Time> end) {
    Event event = begun.event;
    event.end = end;
    timeline().add_range(event);
  }

  void add_name(const JsonObject& event, std::uint64_t thread) {
    const std::string_view what = event.text(name_);
    if (what == "category_name") {
      const JsonObject arguments = event.object(arguments_);
      timeline().name_category(thread, domain_number(thread, event.text(domain_)),
                               static_cast<std::uint32_t>(arguments.whole(category_).value_or(0)),
                               arguments.text(name_));
    } else if (what == "thread_name" &&
               starts_with(event.object(arguments_).text(name_), "pt_autograd")) {
      timeline().name_autograd_thread(thread);
    }
  }

  Key type_{"ph"}, process_{"pid"}, thread_{"tid"}, time_{"ts"}, duration_{"dur"};
  Key domain_{"cat"}, name_{"name"}, id_{"id2"}, local_{"local"};
  Key arguments_{"args"}, category_{"category"}, payload_{"payload"};
  std::map<std::pair<std::uint64_t, std::int64_t>, std::vector<Begun>> pushed_;  // by domain too
  std::map<Id, Begun> started_;
};

}  // namespace

std::unique_ptr<TraceReader> read_recorder_trace(Timeline& timeline) {
  return std::make_unique<RecorderTrace>(timeline);
}

}  // namespace torch_nvtx::report
