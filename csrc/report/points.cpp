#include "report/points.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "report/spans.h"

namespace torch_nvtx::report {
namespace {

// An operator that calls itself again stood in for that call. Autocast changes only the type. A
// wrapper such as DTensor may also try the call on fake tensors, so what ran cannot be told.
void revise_by_inner_call(Point& outer, const Cost& inner) {
  if (inner.status == Cost::kCounted && inner.flops == outer.cost->flops) {
    outer.cost = &inner;
  } else {
    outer.status = Cost::kUnreadable;
  }
}

// Work is counted once: by the outermost operator that has a formula. One that lacks a formula is
// of no concern if it only calls others that have one.
void add_operations(const Timeline& timeline, const Process& process, std::vector<Point>& points) {
  auto operations = process.details.operations;
  std::sort(operations.begin(), operations.end(), [](const Operation& a, const Operation& b) {
    return std::tie(a.thread, a.start, b.end) < std::tie(b.thread, b.start, a.end);
  });
  Index thread = kNone;
  Time outermost_until = 0;
  std::size_t settled = 0;  // the point of the outermost operator with a formula
  Time settled_until = 0;
  std::size_t unknown = 0;  // the point of the outermost operator with no formula
  Time unknown_until = 0;
  for (const Operation& operation : operations) {
    if (std::exchange(thread, operation.thread) != operation.thread) {
      outermost_until = settled_until = unknown_until = kEarliest;
    }
    const Cost& cost = timeline.costs.at(operation.signature);
    if (cost.status == Cost::kFree) {
      continue;
    }
    const bool is_outermost = operation.end > outermost_until;
    outermost_until = std::max(outermost_until, operation.end);
    if (is_outermost && !operation.has_byte_marks) {
      points.push_back({operation.start, thread, Point::kBytes, 0, cost.bytes});
    }
    if (operation.end <= settled_until && cost.name == points[settled].cost->name) {
      revise_by_inner_call(points[settled], cost);
    }
    Cost::Status status = operation.end <= settled_until ? Cost::kLight : cost.status;
    const bool is_in_unknown = operation.end <= unknown_until;
    if (status == Cost::kCounted || status == Cost::kUnreadable) {
      settled = points.size();
      settled_until = operation.end;
      if (is_in_unknown) {
        points[unknown].status = Cost::kLight;
      }
    } else if (status == Cost::kUnknown && is_in_unknown) {
      status = Cost::kLight;
    } else if (status == Cost::kUnknown) {
      unknown = points.size();
      unknown_until = operation.end;
    }
    if (is_outermost || status != Cost::kLight) {
      points.push_back(
          {operation.start, thread, Point::kOperation, operation.end, 0, &cost, status});
    }
  }
}

Spans own_waits(const Process& process) {
  std::vector<Span> spans;
  for (const Range& range : process.ranges) {
    if (range.role == Role::kOwnWait) {
      spans.push_back({range.start, range.end});
    }
  }
  return Spans(std::move(spans));
}

// `.item()` is a copy to the host and then a synchronize, and may block in either.
void add_waits(const Timeline& timeline, const Process& process, std::vector<Point>& points) {
  auto waits = process.details.waits;
  if (waits.empty()) {
    return;
  }
  std::sort(waits.begin(), waits.end(), [](const Wait& a, const Wait& b) {
    return std::tie(a.thread, a.start) < std::tie(b.thread, b.start);
  });
  std::unordered_map<std::int64_t, Time> copies_to_host;  // when each ended, by its launch
  for (const Work& work : process.work) {
    if (work.is_copy && timeline.strings[work.name] == "[copy device to host]") {
      copies_to_host[work.correlation] = work.end;
    }
  }
  constexpr Time kLongestPause = 200'000;  // between the two calls
  const Spans ours = own_waits(process);
  for (auto wait = waits.begin(); wait != waits.end(); ++wait) {
    const auto copy = copies_to_host.find(wait->correlation);
    const bool is_to_host = wait->kind != Wait::kSynchronize && copy != copies_to_host.end();
    const auto next = std::next(wait);
    const bool is_paired = is_to_host && next != waits.end() && next->thread == wait->thread &&
                           next->kind == Wait::kSynchronize &&
                           next->start - wait->end < kLongestPause;
    const bool has_blocked =
        wait->kind != Wait::kAsyncCopy || (is_to_host && copy->second <= wait->end);
    if ((is_paired || has_blocked) && !ours.contains(wait->start)) {
      const Time length = wait->end - wait->start + (is_paired ? next->end - next->start : 0);
      points.push_back(
          {wait->start, wait->thread, Point::kWait, is_paired ? next->end : wait->end, length});
    }
    wait += is_paired ? 1 : 0;
  }
}

}  // namespace

std::vector<Point> points_of(const Timeline& timeline, const Process& process) {
  std::vector<Point> points;
  add_operations(timeline, process, points);
  add_waits(timeline, process, points);
  for (const ValueMark& mark : process.details.bytes) {
    points.push_back({mark.time, mark.thread, Point::kBytes, 0, mark.value});
  }
  for (const ValueMark& mark : process.details.shapes) {
    points.push_back({mark.time, mark.thread, Point::kShapes, 0, mark.value});
  }
  return points;
}

}  // namespace torch_nvtx::report
