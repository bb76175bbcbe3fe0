#include "report/timing.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "report/kernel_kinds.h"
#include "report/operator_label.h"
#include "report/steps.h"
#include "wire/wire.h"

namespace torch_nvtx::report {
namespace {

template <typename Items>
void widen(Span& hull, const Items& items) {
  for (const auto& item : items) {
    hull = {std::min(hull.start, item.start), std::max(hull.end, item.end)};
  }
}

bool is_data_wait(const Range& range, const Strings& strings) {
  const std::string& name = strings[range.name];
  return name == wire::kDataRange || starts_with(name, "enumerate(DataLoader)");
}

Time overlap(const Spans& a, const Spans& b) {
  Time sum = 0;
  for (const Span span : a.list()) {
    sum += b.overlap(span);
  }
  return sum;
}

}  // namespace

Spans data_waits(const Timeline& timeline, const Coverage& coverage) {
  std::vector<Span> waits;
  for (const Range& range : coverage.ranges) {
    if (range.role == Role::kPlain && timeline.threads[range.thread].is_caller &&
        is_data_wait(range, timeline.strings)) {
      waits.push_back({range.start, range.end});
    }
  }
  return Spans(std::move(waits));
}

Stopwatch::Stopwatch(const Timeline& timeline, const Coverage& coverage) : coverage_(coverage) {
  widen(working_, coverage.work);
  everything_ = working_;
  widen(everything_, coverage.ranges);
  find_step_spans(timeline);
  find_gaps();

  data_waits_ = data_waits(timeline, coverage);
  KernelKinds kinds(timeline.strings);
  struct Lists {
    std::vector<Span> all;
    std::vector<Span> kernels;
    std::vector<Span> no_collectives;
    std::set<std::int64_t> streams;
  };
  std::map<std::int64_t, Lists> lists;
  for (const Work& work : coverage.work) {
    Lists& device = lists[work.device];
    device.all.push_back({work.start, work.end});
    device.streams.insert(work.stream);
    if (!work.is_copy) {
      device.kernels.push_back({work.start, work.end});
    }
    if (!kinds.of(work).is_collective) {
      device.no_collectives.push_back({work.start, work.end});
    }
  }
  for (auto& [id, device] : lists) {
    devices_[id] = {Spans(std::move(device.all)), Spans(std::move(device.kernels)),
                    Spans(std::move(device.no_collectives)), device.streams.size()};
  }
}

// A step lasts until the last work that it launched has ended. The CPU may run far ahead, so the
// next step's time begins only then.
void Stopwatch::find_step_spans(const Timeline& timeline) {
  struct Stretch {
    CoveredPart part;  // with step kNone for work that is left out
    Time done;
  };
  std::vector<Stretch> stretches;
  stretches.reserve(coverage_.parts.size());
  for (const CoveredPart& part : coverage_.parts) {
    stretches.push_back({part, part.span.end});
  }
  for (const Work& work : coverage_.work) {
    const bool has_launch = work.part != kNone && work.launch.thread != kNone;
    if (has_launch && work.launch.time <= coverage_.parts[work.part].span.end) {
      stretches[work.part].done = std::max(stretches[work.part].done, work.end);
    }
  }
  // `steps()` waits for data just before the step.
  for (const Range& range : coverage_.ranges) {
    if (range.part == kNone || !is_loop_data(range, timeline.strings)) {
      continue;
    }
    CoveredPart wait = coverage_.parts[range.part];
    if (range.thread == wait.thread &&
        (range.start < wait.span.start || range.start > wait.span.end)) {
      wait.span = {range.start, range.end};
      stretches.push_back({wait, range.end});
    }
  }
  for (const Work& work : coverage_.left_out.work) {
    if (work.launch.thread != kNone || work.launch.time == kEarliest) {
      stretches.push_back({{{work.launch.time, work.launch.time}, kNone, kNone, kNone}, work.end});
    }
  }
  std::sort(stretches.begin(), stretches.end(), [](const Stretch& a, const Stretch& b) {
    return a.part.span.start < b.part.span.start;
  });

  struct ThreadState {
    std::vector<const Stretch*> open;  // a loop may hold another
    Time done = kEarliest;
  };
  std::unordered_map<Index, ThreadState> threads;
  Time left_out_done = kEarliest;
  for (const Stretch& stretch : stretches) {
    CoveredPart part = stretch.part;
    if (part.step == kNone) {
      left_out_done = std::max(left_out_done, stretch.done);
      continue;
    }
    auto& [open, done] = threads[part.thread];
    for (; !open.empty() && open.back()->part.span.end <= part.span.start; open.pop_back()) {
      done = std::max(done, open.back()->done);
    }
    open.push_back(&stretch);
    const Time start = std::max({part.span.start, done, left_out_done});
    part.span = {std::min(start, stretch.done), stretch.done};
    spans_.push_back(part);
  }
}

void Stopwatch::find_gaps() {
  std::vector<const Work*> work;
  work.reserve(coverage_.work.size());
  for (const Work& each : coverage_.work) {
    work.push_back(&each);
  }
  sort_unless_sorted(work, [](const Work* a, const Work* b) { return a->start < b->start; });
  Time busy_until = everything_.start;
  for (const Work* next : work) {
    if (next->start > busy_until) {
      const bool is_late = next->launch.thread != kNone && next->launch.time > busy_until;
      gaps_.push_back({{busy_until, next->start}, is_late});
    }
    busy_until = std::max(busy_until, next->end);
  }
  // What follows the last work is spent on the CPU, like the time before a late launch.
  if (!work.empty() && busy_until < everything_.end) {
    gaps_.push_back({{busy_until, everything_.end}, true});
  }
}

Timing Stopwatch::measure(Index kind) const {
  Timing timing;
  std::vector<Span> chosen;
  std::unordered_map<Index, std::size_t> places;
  for (const CoveredPart& part : spans_) {
    if (kind == kNone || part.kind == kind) {
      chosen.push_back(part.span);
      const auto [place, is_new] = places.try_emplace(part.step, timing.steps.size());
      (is_new ? timing.steps.emplace_back() : timing.steps[place->second]) +=
          part.span.end - part.span.start;
    }
  }
  const bool has_steps = !chosen.empty();
  const Spans watched = has_steps ? Spans(std::move(chosen)) : Spans({working_});
  timing.wall = (has_steps ? watched : Spans({everything_})).length();
  if (coverage_.work.empty()) {
    return timing;
  }

  timing.watched = watched.length();
  for (const Gap& gap : gaps_) {
    const Time total = watched.overlap(gap.span);
    const Time for_data = std::min(total, data_waits_.overlap(gap.span));
    timing.idle += total;
    timing.idle_for_data += for_data;
    timing.idle_for_launches += gap.ends_with_a_late_launch ? total - for_data : 0;
  }
  for (const auto& [id, device] : devices_) {
    const Time busy = overlap(watched, device.busy);
    timing.devices.push_back({id, busy, busy - overlap(watched, device.computing), device.streams,
                              busy - overlap(watched, device.not_communicating)});
  }
  return timing;
}

}  // namespace torch_nvtx::report
