#include "report/sums/timing.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "report/meaning/steps.h"

namespace torch_nvtx::report {
namespace {

template <typename Items>
void widen(Span& hull, const Items& items) {
  for (const auto& item : items) {
    hull = {std::min(hull.start, item.start), std::max(hull.end, item.end)};
  }
}

}  // namespace

Stopwatch::Stopwatch(const Events& events, const Coverage& coverage, const Placement& placement)
    : events_(events), coverage_(coverage) {
  widen(working_, coverage.work);
  everything_ = working_;
  widen(everything_, coverage.ranges);
  find_step_spans();
  find_gaps();
  find_activities(placement);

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
    if (work.kernel_class != KernelClass::kCommunication) {
      device.no_collectives.push_back({work.start, work.end});
    }
  }
  for (auto& [id, device] : lists) {
    devices_[id] = {Spans(std::move(device.all)), Spans(std::move(device.kernels)),
                    Spans(std::move(device.no_collectives)), device.streams.size()};
  }
}

void Stopwatch::find_activities(const Placement& placement) {
  enum Activity : std::uint8_t { kComputing, kCommunicating, kCopying, kWaitingForData };
  std::array<std::vector<Span>, 4> spans;
  for (const Visit& visit : placement.visits) {
    if (visit.kind != Visit::kPause && events_.threads[visit.thread].is_caller &&
        placement.row_at(visit.place)->purpose == Purpose::kData) {
      spans[kWaitingForData].push_back(visit.span);
    }
  }
  data_waits_ = Spans(spans[kWaitingForData]);
  for (const Work& work : coverage_.work) {
    const bool communicates = work.kernel_class == KernelClass::kCommunication;
    const Activity otherwise = work.is_copy ? kCopying : kComputing;
    spans.at(communicates ? kCommunicating : otherwise).push_back({work.start, work.end});
  }
  for (std::size_t at = 0; coverage_.work.empty() && at < placement.stretches.size(); ++at) {
    const Stretch& stretch = placement.stretches[at];
    if (stretch.communicates && events_.threads[stretch.thread].is_caller) {
      spans[kCommunicating].push_back(stretch.span);
    }
  }
  for (std::size_t at = 0; at < spans.size(); ++at) {
    if (at > 0) {
      const auto& before = activities_.at(at - 1).list();
      spans.at(at).insert(spans.at(at).end(), before.begin(), before.end());
    }
    activities_.at(at) = Spans(std::move(spans.at(at)));
  }
}

std::array<Time, 5> Stopwatch::split(const Spans& wall) const {
  std::array<Time, 5> parts{};
  Time covered = 0;
  for (std::size_t at = 0; at < activities_.size(); ++at) {
    parts.at(at) = wall.overlap(activities_.at(at)) - covered;
    covered += parts.at(at);
  }
  (coverage_.work.empty() ? parts.front() : parts.back()) = wall.length() - covered;
  return parts;
}

Time Stopwatch::between_steps() const {
  std::map<Index, std::vector<Span>> by_file;
  for (const CoveredPart& part : spans_) {
    by_file[events_.processes[events_.threads[part.thread].process].file].push_back(part.span);
  }
  Time sum = 0;
  for (auto& [file, spans] : by_file) {
    const Spans steps(std::move(spans));
    sum += steps.list().back().end - steps.list().front().start - steps.length();
  }
  return sum;
}

// A step lasts until the last work that it launched has ended. The CPU may run far ahead, so the
// next step's time begins only then.
void Stopwatch::find_step_spans() {
  struct Period {
    CoveredPart part;  // with step kNone for work that is left out
    Time done;
  };
  std::vector<Period> periods;
  periods.reserve(coverage_.parts.size());
  for (const CoveredPart& part : coverage_.parts) {
    periods.push_back({part, part.step != kNone ? part.span.end : kEarliest});
  }
  for (const Work& work : coverage_.work) {
    const bool has_launch = work.part != kNone && work.launch.thread != kNone;
    if (work.part != kNone && work.part == coverage_.outside) {
      periods.push_back({{{work.launch.time, work.launch.time}, kNone, kNone, kNone}, work.end});
    } else if (has_launch && work.launch.time <= coverage_.parts[work.part].span.end) {
      periods[work.part].done = std::max(periods[work.part].done, work.end);
    }
  }
  // `steps()` waits for data just before the step.
  for (const Range& range : coverage_.ranges) {
    if (range.part == kNone || range.part == coverage_.outside || !is_loop_data(range, events_.strings)) {
      continue;
    }
    CoveredPart wait = coverage_.parts[range.part];
    if (range.thread == wait.thread &&
        (range.start < wait.span.start || range.start > wait.span.end)) {
      wait.span = {range.start, range.end};
      periods.push_back({wait, range.end});
    }
  }
  for (const Work& work : coverage_.left_out.work) {
    if (work.launch.thread != kNone || work.launch.time == kEarliest) {
      periods.push_back({{{work.launch.time, work.launch.time}, kNone, kNone, kNone}, work.end});
    }
  }
  std::sort(periods.begin(), periods.end(), [](const Period& a, const Period& b) {
    return a.part.span.start < b.part.span.start;
  });

  struct ThreadState {
    std::vector<const Period*> open;  // a loop may hold another
    Time done = kEarliest;
  };
  std::unordered_map<Index, ThreadState> threads;
  Time left_out_done = kEarliest;
  for (const Period& period : periods) {
    CoveredPart part = period.part;
    if (part.step == kNone) {
      left_out_done = std::max(left_out_done, period.done);
      continue;
    }
    auto& [open, done] = threads[part.thread];
    for (; !open.empty() && open.back()->part.span.end <= part.span.start; open.pop_back()) {
      done = std::max(done, open.back()->done);
    }
    open.push_back(&period);
    const Time start = std::max({part.span.start, done, left_out_done});
    part.span = {std::min(start, period.done), period.done};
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
  const bool is_outside = coverage_.outside != kNone && kind == coverage_.kind_of(coverage_.outside);
  std::vector<Span> chosen;
  std::unordered_map<Index, std::size_t> places;
  for (const CoveredPart& part : spans_) {
    if (is_outside) {
      chosen.push_back(part.span);
    } else if (kind == kNone || part.kind == kind) {
      chosen.push_back(part.span);
      const auto [place, is_new] = places.try_emplace(part.step, timing.steps.size());
      (is_new ? timing.steps.emplace_back() : timing.steps[place->second]) +=
          part.span.end - part.span.start;
    }
  }
  const bool has_steps = !chosen.empty();
  if (is_outside) {
    chosen = Spans(std::move(chosen)).gaps_in(everything_);
  }
  const Spans watched = has_steps ? Spans(std::move(chosen)) : Spans({working_});
  const Spans wall = has_steps ? watched : Spans({everything_});
  timing.wall = wall.length();
  timing.split = split(wall);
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
    const Time busy = watched.overlap(device.busy);
    timing.devices.push_back({id, busy, busy - watched.overlap(device.computing), device.streams,
                              busy - watched.overlap(device.not_communicating)});
  }
  return timing;
}

}  // namespace torch_nvtx::report
