// Takes the parsed events of a trace in Chrome's JSON format into a timeline, a batch at a time.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "python/json_object.h"
#include "report/timeline.h"

namespace torch_nvtx::report {

class TraceReader {
 public:
  explicit TraceReader(Timeline& timeline) : timeline_(&timeline) { timeline.begin_file({}); }
  virtual ~TraceReader() = default;
  TraceReader(const TraceReader&) = delete;
  TraceReader(TraceReader&&) = delete;
  TraceReader& operator=(const TraceReader&) = delete;
  TraceReader& operator=(TraceReader&&) = delete;

  // Throws BadEvent.
  void add(const pybind11::list& events) {
    for (const pybind11::handle event : events) {
      add_event(JsonObject(event.ptr()));
      ++count_;
    }
  }
  // False if none of the events was one of this format's.
  virtual bool finish() = 0;

  [[nodiscard]] std::size_t count() const { return count_; }

 protected:
  virtual void add_event(const JsonObject& event) = 0;

  Timeline& timeline() { return *timeline_; }
  // A trace names its domains, where the timeline has numbers.
  std::int64_t domain_number(std::uint64_t thread, std::string_view name) {
    auto& numbers = domains_[thread >> kThreadBits];
    auto found = numbers.find(name);
    if (found == numbers.end()) {
      found = numbers.emplace(name, name.empty() ? 0 : numbers.size() + 1).first;
      timeline_->name_domain(thread, found->second, name);
    }
    return found->second;
  }

 private:
  Timeline* timeline_;
  std::size_t count_ = 0;
  std::map<std::uint64_t, std::map<std::string, std::int64_t, std::less<>>> domains_;
};

std::unique_ptr<TraceReader> read_recorder_trace(Timeline& timeline);

// All its events go to this process: GPU work has its device where the process would stand.
inline constexpr std::uint64_t kTorchTraceProcess = 1;
std::unique_ptr<TraceReader> read_torch_trace(Timeline& timeline);

}  // namespace torch_nvtx::report
