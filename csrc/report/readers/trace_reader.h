// Reads the list of events of a trace in Chrome's JSON format, a piece of text at a time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "report/events/events.h"
#include "report/readers/json_object.h"

namespace torch_nvtx::report {

// By itself it only finds where the list ends. Each format takes the events in its own way.
class TraceReader {
 public:
  TraceReader() = default;
  virtual ~TraceReader() = default;
  TraceReader(const TraceReader&) = delete;
  TraceReader(TraceReader&&) = delete;
  TraceReader& operator=(const TraceReader&) = delete;
  TraceReader& operator=(TraceReader&&) = delete;

  // The first piece begins after the list's opening bracket, and an empty one is the file's end.
  // Returns true once the list has ended. Throws BadEvent, and BadProfile if it is no JSON.
  bool add(std::string_view piece);

  // False if none of the events was one of this format's.
  virtual bool finish() { return false; }

  [[nodiscard]] std::size_t count() const { return count_; }
  // The bytes that have been read. At the list's end, those up to its closing bracket.
  [[nodiscard]] std::size_t length() const { return length_; }

 protected:
  virtual void add_event(const JsonObject& /*event*/) {}

 private:
  // Each returns the length of the event at this place in `text_`, or 0 if more text is needed.
  std::size_t read_event(std::size_t at, bool is_last_piece);
  std::size_t read_broken_event(std::size_t at);
  [[noreturn]] void refuse(std::size_t at) const;

  std::string text_;     // what is not yet read
  std::string scratch_;  // a copy, which the parser writes into
  std::vector<char> pool_;
  std::size_t count_ = 0;
  std::size_t length_ = 0;
};

// A trace names its domains, where the tables of events have numbers.
class DomainNumbers {
 public:
  std::int64_t of(Events& events, std::uint64_t thread, std::string_view name) {
    auto& numbers = numbers_[thread >> kThreadBits];
    auto found = numbers.find(name);
    if (found == numbers.end()) {
      found = numbers.emplace(name, name.empty() ? 0 : numbers.size() + 1).first;
      events.name_domain(thread, found->second, name);
    }
    return found->second;
  }

 private:
  std::map<std::uint64_t, std::map<std::string, std::int64_t, std::less<>>> numbers_;
};

std::unique_ptr<TraceReader> read_recorder_trace(Events& events);
// The functions of the packages and modules in `skipped` are no row's lines.
std::unique_ptr<TraceReader> read_torch_trace(Events& events,
                                              const std::vector<std::string>& skipped);

}  // namespace torch_nvtx::report
