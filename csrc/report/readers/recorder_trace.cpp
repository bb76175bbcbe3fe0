// Reads the built-in recorder's events, and joins each beginning to its end.
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "report/readers/trace_reader.h"

namespace torch_nvtx::report {
namespace {

class RecorderTrace final : public TraceReader {
 public:
  explicit RecorderTrace(Events& events) : events_(&events) { events.begin_file({}); }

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
    const std::string_view type = event.text("ph");
    const auto process = event.whole("pid");
    if (!process) {
      throw BadEvent();
    }
    const auto thread = static_cast<std::uint64_t>(*process) << kThreadBits |
                        static_cast<std::uint64_t>(event.whole("tid").value_or(0));
    if (type == "M") {
      add_name(event, thread);
      return;
    }
    // Chrome's other types, such as counters and flows, have no part in a report.
    if (type.size() != 1 || std::string_view("BEbeXiIn").find(type) == std::string_view::npos) {
      return;
    }
    const Time time = event.microseconds("ts");
    const std::int64_t domain =
        domains_.of(*events_, thread, type == "X" ? event.text_or_empty("cat") : event.text("cat"));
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
      close(begun, time + event.microseconds("dur"));
    } else {
      begun.event.text = begun.name;
      events_->add_mark(begun.event);
    }
  }

 private:
  struct Begun {
    NvtxEvent event;
    std::string name;  // the event's text does not outlive its parsing
  };
  using Id = std::pair<std::int64_t, std::string>;

  static Id id_of(const JsonObject& event, std::int64_t process) {
    return {process, std::string(event.object("id2").text("local"))};
  }

  static Begun describe(const JsonObject& event, Time time, std::uint64_t thread,
                        std::int64_t domain) {
    const JsonObject arguments = event.object("args");
    const auto category = static_cast<std::uint32_t>(arguments.whole("category").value_or(0));
    auto payload = arguments.whole("payload");
    payload = payload.value_or(0) >= 0 ? payload : std::nullopt;
    return {{time, std::nullopt, thread, domain, {}, category, payload},
            std::string(event.text("name"))};
  }

  void close(const Begun& begun, std::optional<Time> end) {
    NvtxEvent event = begun.event;
    event.text = begun.name;
    event.end = end;
    events_->add_range(event);
  }

  void add_name(const JsonObject& event, std::uint64_t thread) {
    const std::string_view what = event.text("name");
    if (what == "category_name") {
      const JsonObject arguments = event.object("args");
      events_->name_category(thread, domains_.of(*events_, thread, event.text("cat")),
                             static_cast<std::uint32_t>(arguments.whole("category").value_or(0)),
                             arguments.text("name"));
    } else if (what == "thread_name") {
      events_->name_thread(thread, event.object("args").text("name"));
    }
  }

  Events* events_;
  DomainNumbers domains_;
  std::map<std::pair<std::uint64_t, std::int64_t>, std::vector<Begun>> pushed_;  // by domain too
  std::map<Id, Begun> started_;
};

}  // namespace

std::unique_ptr<TraceReader> read_recorder_trace(Events& events) {
  return std::make_unique<RecorderTrace>(events);
}

}  // namespace torch_nvtx::report
