// When no GPU of a rank had work, and why.
#pragma once

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "report/meaning/coverage.h"

namespace torch_nvtx::report {

class IdleTime {
 public:
  explicit IdleTime(const Coverage& coverage) {
    if (coverage.work.empty()) {
      return;
    }
    std::vector<Span> spans;
    spans.reserve(coverage.work.size() + coverage.left_out.work.size());
    for (const auto* list : {&coverage.work, &coverage.left_out.work}) {
      for (const Work& work : *list) {
        spans.push_back({work.start, work.end});
      }
    }
    const Spans busy(std::move(spans));
    // Without steps, what comes before the first work and after the last is no part of the job.
    const Span working{busy.list().front().start, busy.list().back().end};
    std::vector<Span> gaps =
        busy.gaps_in(coverage.steps.empty() ? working : Span{kEarliest, kLatest});
    all = Spans(gaps);
    std::set<Time> after_waits;
    for (const Point& point : coverage.points) {
      const Span gap = point.kind == Point::kWait ? after(point.end) : Span{0, 0};
      if (gap.end > gap.start && point.value >= (gap.end - gap.start) / 2) {
        after_waits.insert(gap.end);
      }
    }
    const auto is_explained = [&](Span gap) { return after_waits.count(gap.end) > 0; };
    gaps.erase(std::remove_if(gaps.begin(), gaps.end(), is_explained), gaps.end());
    for_launches = Spans(std::move(gaps));
  }

  // Until the GPU's next work. It is empty if the GPU is busy then, or never works again.
  [[nodiscard]] Span after(Time time) const {
    const auto gap = first_from(all.list(), time, [](Span span) { return span.end; });
    const bool is_idle = gap != all.list().end() && gap->start <= time && gap->end != kLatest;
    return {time, is_idle ? gap->end : time};
  }

  Spans all;
  Spans for_launches;  // the gaps that no wait of the CPU explains
};

}  // namespace torch_nvtx::report
