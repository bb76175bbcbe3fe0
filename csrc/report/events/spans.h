// Stretches of time, and sets of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <utility>
#include <vector>

#include "report/events/units.h"

namespace torch_nvtx::report {

struct Span {
  Time start;
  Time end;
};

inline Time length_of(Span span) { return span.end - span.start; }

// A stable sort. Profiles mostly list events in order already, or ranges as they end, so that each
// need only move up past those inside it.
template <typename Items, typename Compare>
void sort_unless_sorted(Items& items, Compare compare) {
  constexpr std::ptrdiff_t kMostMovesForEach = 8;
  std::ptrdiff_t moves = 0;
  for (auto next = std::is_sorted_until(items.begin(), items.end(), compare); next != items.end();
       next = std::is_sorted_until(next, items.end(), compare)) {
    auto item = std::move(*next);
    auto place = next;
    for (; place != items.begin() && compare(item, *std::prev(place)); --place, ++moves) {
      *place = std::move(*std::prev(place));
    }
    *place = std::move(item);
    if (moves > kMostMovesForEach * (next - items.begin())) {
      std::stable_sort(items.begin(), items.end(), compare);
      return;
    }
  }
}

// The first of the items, which are in order, whose time is `time` or later.
template <typename Items, typename Moment, typename TimeOf>
auto first_from(Items& items, Moment time, TimeOf time_of) {
  return std::partition_point(items.begin(), items.end(),
                              [&](const auto& item) { return time_of(item) < time; });
}

// A union of closed intervals.
class Spans {
 public:
  Spans() = default;

  explicit Spans(std::vector<Span> spans) : spans_(std::move(spans)) {
    sort_unless_sorted(spans_, [](Span a, Span b) { return a.start < b.start; });
    std::size_t count = 0;
    for (const Span span : spans_) {
      if (count > 0 && span.start <= spans_[count - 1].end) {
        spans_[count - 1].end = std::max(spans_[count - 1].end, span.end);
      } else if (span.start <= span.end) {
        spans_[count++] = span;
      }
    }
    spans_.resize(count);
    before_.reserve(count);
    Time length = 0;
    for (const Span span : spans_) {
      before_.push_back(std::exchange(length, length + (span.end - span.start)));
    }
  }

  [[nodiscard]] const std::vector<Span>& list() const { return spans_; }
  [[nodiscard]] bool empty() const { return spans_.empty(); }
  [[nodiscard]] Time length() const { return covered_until(kLatest); }
  [[nodiscard]] Time overlap(Span span) const {
    return covered_until(span.end) - covered_until(span.start);
  }

  [[nodiscard]] Time overlap(const Spans& others) const {
    Time sum = 0;
    for (const Span span : spans_) {
      sum += others.overlap(span);
    }
    return sum;
  }

  // The parts of `span` that these leave free.
  [[nodiscard]] std::vector<Span> gaps_in(Span span) const {
    std::vector<Span> gaps;
    add_gaps(span, gaps);
    return gaps;
  }

  [[nodiscard]] Spans without(const Spans& others) const {
    std::vector<Span> left;
    left.reserve(spans_.size());
    for (const Span span : spans_) {
      others.add_gaps(span, left);
    }
    return Spans(std::move(left));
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
  void add_gaps(Span span, std::vector<Span>& gaps) const {
    for (std::size_t at = std::max<std::size_t>(starting_by(span.start), 1) - 1;
         at < spans_.size() && spans_[at].start < span.end; ++at) {
      if (span.start < spans_[at].start) {
        gaps.push_back({span.start, spans_[at].start});
      }
      span.start = std::max(span.start, spans_[at].end);
    }
    if (span.start < span.end) {
      gaps.push_back(span);
    }
  }

  // Several threads may ask at once. std::atomic would keep this class from being copied.
  std::size_t remember(std::size_t answer) const {
    __atomic_store_n(&last_answer_, answer, __ATOMIC_RELAXED);
    return answer;
  }

  // Most questions come in the order of time, so it looks near the last answer first.
  [[nodiscard]] std::size_t starting_by(Time time) const {
    const std::size_t hint = __atomic_load_n(&last_answer_, __ATOMIC_RELAXED);
    const auto is_answer = [&](std::size_t count) {
      return (count == 0 || spans_[count - 1].start <= time) &&
             (count == spans_.size() || time < spans_[count].start);
    };
    if (hint <= spans_.size() && is_answer(hint)) {
      return hint;
    }
    return remember(hint < spans_.size() && is_answer(hint + 1) ? hint + 1 : search(time, hint));
  }

  [[nodiscard]] std::size_t search(Time time, std::size_t hint) const {
    constexpr std::size_t kNear = 8;
    const auto has_started = [time](const Span& span) { return span.start <= time; };
    const Span* const begin = spans_.data();
    const Span* const end = begin + spans_.size();
    const Span* first = begin + (hint - std::min(hint, kNear));
    const Span* last = begin + std::min(hint + kNear, spans_.size());
    if ((first != begin && !has_started(first[-1])) || (last != end && has_started(*last))) {
      first = begin;
      last = end;
    }
    return static_cast<std::size_t>(std::partition_point(first, last, has_started) - begin);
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
  mutable std::size_t last_answer_ = 0;
};

}  // namespace torch_nvtx::report
