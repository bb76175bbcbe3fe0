#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "report/timeline.h"

namespace torch_nvtx::report {

struct Span {
  Time start;
  Time end;
};

// Profiles mostly list events in order already.
template <typename Items, typename Compare>
void sort_unless_sorted(Items& items, Compare compare) {
  if (!std::is_sorted(items.begin(), items.end(), compare)) {
    std::stable_sort(items.begin(), items.end(), compare);
  }
}

// A union of closed intervals.
class Spans {
 public:
  Spans() = default;

  explicit Spans(std::vector<Span> spans) {
    sort_unless_sorted(spans, [](Span a, Span b) { return a.start < b.start; });
    for (const Span span : spans) {
      if (!spans_.empty() && span.start <= spans_.back().end) {
        spans_.back().end = std::max(spans_.back().end, span.end);
      } else if (span.start <= span.end) {
        before_.push_back(empty() ? 0 : before_.back() + (spans_.back().end - spans_.back().start));
        spans_.push_back(span);
      }
    }
  }

  [[nodiscard]] const std::vector<Span>& list() const { return spans_; }
  [[nodiscard]] bool empty() const { return spans_.empty(); }
  [[nodiscard]] Time length() const { return covered_until(kLatest); }
  [[nodiscard]] Time overlap(Span span) const {
    return covered_until(span.end) - covered_until(span.start);
  }

  [[nodiscard]] bool contains(Time time) const {
    const std::size_t count = starting_by(time);
    return count > 0 && time <= spans_[count - 1].end;
  }

  // From the first to the last moment that `span` shares with these; reversed if there is none.
  [[nodiscard]] Span clip(Span span) const {
    const std::size_t last = starting_by(span.end);
    const std::size_t next = starting_by(span.start);
    if (!contains(span.start)) {
      span.start = next < spans_.size() ? spans_[next].start : kLatest;
    }
    return {span.start, last > 0 ? std::min(span.end, spans_[last - 1].end) : kEarliest};
  }

 private:
  [[nodiscard]] std::size_t starting_by(Time time) const {
    const auto after = std::upper_bound(spans_.begin(), spans_.end(), time,
                                        [](Time wanted, Span span) { return wanted < span.start; });
    return static_cast<std::size_t>(after - spans_.begin());
  }

  [[nodiscard]] Time covered_until(Time time) const {
    const std::size_t count = starting_by(time);
    if (count == 0) {
      return 0;
    }
    const Span last = spans_[count - 1];
    return before_[count - 1] + (std::min(time, last.end) - last.start);
  }

  std::vector<Span> spans_;
  std::vector<Time> before_;  // the length of the spans before each
};

}  // namespace torch_nvtx::report
