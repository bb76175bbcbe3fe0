// Says to which step a moment belongs.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "report/events/events.h"
#include "report/events/spans.h"

namespace torch_nvtx::report {

// The steps of one thread, or of several.
class StepMap {
 public:
  struct Entry {
    Span span;
    Index part;           // in Coverage::parts, or kNone for a stretch that is left out
    Index outer = kNone;  // the nearest earlier entry that ends later
  };

  void add(Span span, Index part) {
    if (span.start <= span.end) {
      (part == kNone ? left_out_ : complete_).push_back({span, part});
    }
  }

  // Call it once, after the last `add`.
  void finish() {
    link(complete_);
    link(left_out_);
  }

  [[nodiscard]] bool has_steps() const { return !complete_.empty(); }

  // The innermost complete step around this moment, if any.
  [[nodiscard]] const Entry* around(Time time) const { return around(complete_, time); }

  // A step on another thread may be complete meanwhile.
  [[nodiscard]] bool is_left_out(Time time) const {
    return around(left_out_, time) != nullptr && around(time) == nullptr;
  }

  // What happens between two steps belongs to the later one. kNone if there are no steps.
  [[nodiscard]] Index part_at(Time time) const {
    if (const Entry* entry = around(time)) {
      return entry->part;
    }
    const std::size_t next = starting_by(complete_, time);
    return complete_.empty() ? kNone : complete_[std::min(next, complete_.size() - 1)].part;
  }

  // The complete steps and left-out stretches that share time with the span, in order.
  [[nodiscard]] std::vector<Entry> within(Span span) const {
    std::vector<Entry> found;
    for (const auto* entries : {&complete_, &left_out_}) {
      std::size_t index = std::max<std::size_t>(starting_by(*entries, span.start), 1) - 1;
      for (; index < entries->size() && (*entries)[index].span.start < span.end; ++index) {
        if ((*entries)[index].span.end > span.start) {
          found.push_back((*entries)[index]);
        }
      }
    }
    std::sort(found.begin(), found.end(), starts_before);
    return found;
  }

 private:
  static bool starts_before(const Entry& a, const Entry& b) { return a.span.start < b.span.start; }

  static void link(std::vector<Entry>& entries) {
    std::sort(entries.begin(), entries.end(), starts_before);
    for (Index index = 1; index < entries.size(); ++index) {
      Index outer = index - 1;
      while (outer != kNone && entries[outer].span.end <= entries[index].span.end) {
        outer = entries[outer].outer;
      }
      entries[index].outer = outer;
    }
  }

  static std::size_t starting_by(const std::vector<Entry>& entries, Time time) {
    const auto has_started = [time](const Entry& entry) { return entry.span.start <= time; };
    return static_cast<std::size_t>(
        std::partition_point(entries.begin(), entries.end(), has_started) - entries.begin());
  }

  static const Entry* around(const std::vector<Entry>& entries, Time time) {
    const std::size_t count = starting_by(entries, time);
    Index index = count > 0 ? static_cast<Index>(count - 1) : kNone;
    while (index != kNone && entries[index].span.end < time) {
      index = entries[index].outer;
    }
    return index != kNone ? &entries[index] : nullptr;
  }

  std::vector<Entry> complete_;
  std::vector<Entry> left_out_;
};

}  // namespace torch_nvtx::report
