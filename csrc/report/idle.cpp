#include "report/idle.h"

#include <algorithm>
#include <vector>

namespace torch_nvtx::report {
namespace {

template <typename Items>
void widen(Span& hull, const Items& items) {
  for (const auto& item : items) {
    hull = {std::min(hull.start, item.start), std::max(hull.end, item.end)};
  }
}

}  // namespace

Idle measure_idle(const Coverage& coverage) {
  Span working{kLatest, kEarliest};
  widen(working, coverage.work);
  Span everything = working;
  widen(everything, coverage.ranges);
  const bool has_steps = !coverage.steps.empty();
  Idle idle;
  idle.wall = (has_steps ? coverage.steps : Spans({everything})).length();
  if (coverage.work.empty()) {
    return idle;
  }

  const Spans watched = has_steps ? coverage.steps : Spans({working});
  idle.watched = watched.length();
  std::vector<Work> work = coverage.work;
  std::sort(work.begin(), work.end(),
            [](const Work& a, const Work& b) { return a.start < b.start; });
  // What follows the last work is spent on the CPU, like the time before a late launch.
  work.push_back({everything.end, everything.end, 0, {everything.end, 0}, kNone});
  Time busy_until = everything.start;
  for (const Work& next : work) {
    if (next.start > busy_until) {
      const Span gap{busy_until, next.start};
      const Time total = watched.overlap(gap);
      const Time for_data = std::min(total, coverage.data_waits.overlap(gap));
      const bool is_late = next.launch.thread != kNone && next.launch.time > gap.start;
      idle.total += total;
      idle.for_data += for_data;
      idle.for_launches += is_late ? total - for_data : 0;
    }
    busy_until = std::max(busy_until, next.end);
  }
  return idle;
}

}  // namespace torch_nvtx::report
