#include "report/causes.h"

#include <algorithm>
#include <set>
#include <utility>

#include "report/operator_label.h"
#include "report/timing.h"

namespace torch_nvtx::report {
namespace {

template <typename Change>
void in_all(const Around& around, Change change) {
  for (const Open* open : around.ranges) {
    change(open->cell->causes);
  }
}

}  // namespace

CauseBook::CauseBook(const Timeline& timeline, const Coverage& coverage, Tree& tree)
    : timeline_(timeline),
      coverage_(coverage),
      tree_(tree),
      data_waits_(data_waits(timeline, coverage)) {
  found.memory_places.resize(coverage.memory.size());
  if (!coverage.work.empty()) {
    find_idle_time();
  }
}

void CauseBook::find_idle_time() {
  std::vector<Span> spans;
  for (const auto* list : {&coverage_.work, &coverage_.left_out.work}) {
    for (const Work& work : *list) {
      spans.push_back({work.start, work.end});
    }
  }
  const Spans busy(std::exchange(spans, {}));
  // Without steps, what comes before the first work and after the last is no part of the job.
  const bool has_steps = coverage_.steps > 0;
  Time since = has_steps ? kEarliest : busy.list().front().start;
  for (const Span span : busy.list()) {
    spans.push_back({std::exchange(since, span.end), span.start});
  }
  if (has_steps) {
    spans.push_back({since, kLatest});
  }
  idle_ = Spans(spans);
  std::set<Time> after_waits;
  for (const Point& point : coverage_.points) {
    const Span gap = point.kind == Point::kWait ? idle_after(point.end) : Span{0, 0};
    if (gap.end > gap.start && point.value >= (gap.end - gap.start) / 2) {
      after_waits.insert(gap.end);
    }
  }
  const auto is_explained = [&](Span gap) { return after_waits.count(gap.end) > 0; };
  spans.erase(std::remove_if(spans.begin(), spans.end(), is_explained), spans.end());
  idle_for_launches_ = Spans(std::move(spans));
}

// Until the GPU's next work. It is empty if the GPU is busy then, or never works again.
Span CauseBook::idle_after(Time time) const {
  const auto& gaps = idle_.list();
  const auto gap =
      std::partition_point(gaps.begin(), gaps.end(), [time](Span span) { return span.end < time; });
  const bool is_idle = gap != gaps.end() && gap->start <= time && gap->end != kLatest;
  return {time, is_idle ? gap->end : time};
}

void CauseBook::on_open(const Open& open) const {
  open.cell->causes.idle += idle_.overlap({open.start, open.end});
}

void CauseBook::on_pause(const Open& open, Span span) const {
  open.cell->causes.idle -= idle_.overlap(span);
}

void CauseBook::on_own_time(const Open& open, Span span) const {
  open.cell->causes.own_idle_for_launches += idle_for_launches_.overlap(span);
}

void CauseBook::on_point(const Point& point, const Around& around) {
  switch (point.kind) {
    case Point::kOperation:
      on_operation(point, around);
      break;
    case Point::kBytes:
      in_all(around, [&point](Causes& causes) {
        causes.bytes += static_cast<double>(std::max<std::int64_t>(point.value, 0));
        causes.has_unknown_bytes |= point.value < 0;
      });
      break;
    case Point::kShapes:
      if (around.innermost != nullptr && tree_.rows[around.innermost->row].shapes == kNone) {
        tree_.rows[around.innermost->row].shapes = static_cast<Index>(point.value);
      }
      break;
    case Point::kWait:
      on_wait(point, around);
      break;
    case Point::kMemory:
      on_memory(point, around);
      break;
  }
}

bool CauseBook::is_model_work(const Around& around) const {
  const auto is_optimizer = [this](const Open* open) {
    const Row& row = tree_.rows[open->row];
    const std::string& name = timeline_.strings[row.name];
    return row.role == Role::kPlain && (name == "optimizer" || starts_with(name, "Optimizer."));
  };
  return (around.innermost == nullptr || around.innermost->phase != kRecompute) &&
         std::none_of(around.ranges.begin(), around.ranges.end(), is_optimizer);
}

void CauseBook::on_operation(const Point& point, const Around& around) {
  Running& running = running_[point.thread];
  running.until = std::max(running.until, point.end);
  if (point.status == Cost::kLight) {
    return;
  }
  running.heavy = &point;
  running.awaits_template = true;
  running.counted_in.clear();
  in_all(around, [&running](Causes& causes) { running.counted_in.push_back(&causes); });
  if (is_model_work(around)) {
    running.counted_in.push_back(&found.of_model[coverage_.kind_of(point.part)]);
  }
  for (Causes* causes : running.counted_in) {
    causes->flops.at(point.cost->type) += point.cost->flops;
    causes->has_unreadable_flops |= point.status == Cost::kUnreadable;
  }
  if (point.status == Cost::kUnknown) {
    // With a GPU, its time is that of its kernels.
    const Time time = coverage_.work.empty() ? point.end - point.time : 0;
    leave_uncounted(point.cost->name, time, point.part, around);
  }
}

void CauseBook::leave_uncounted(Index name, Time time, Index part, const Around& around) {
  found.uncounted[name] += time;
  found.of_model[coverage_.kind_of(part)].uncounted += time;
  in_all(around, [time](Causes& causes) { causes.uncounted += time; });
}

void CauseBook::on_launch(const Work& work, const KernelKind& kernel, const Around& around) {
  if (!coverage_.has_operations || kernel.is_collective) {
    return;
  }
  Running& running = running_[work.launch.thread];
  const Point* heavy = running.heavy;
  const bool is_template = std::exchange(running.awaits_template, false) &&
                           starts_with(timeline_.strings[work.name], "triton_tem");
  if (work.launch.time > running.until) {
    in_all(around, [](Causes& causes) { causes.has_unknown_bytes = true; });
  }
  if (heavy != nullptr && (work.launch.time <= heavy->end || is_template)) {
    if (heavy->status == Cost::kUnknown) {
      leave_uncounted(heavy->cost->name, work.end - work.start, work.part, around);
    } else if (kernel.uses_tf32 && heavy->cost->type == kFloat32) {
      for (Causes* causes : std::exchange(running.counted_in, {})) {
        causes->flops[kFloat32] -= heavy->cost->flops;
        causes->flops[kTensorFloat32] += heavy->cost->flops;
      }
    }
  } else if (kernel.is_heavy) {
    leave_uncounted(work.name, work.end - work.start, work.part, around);
  }
}

void CauseBook::on_wait(const Point& point, const Around& around) const {
  in_all(around, [&point](Causes& causes) {
    ++causes.waits;
    causes.waiting += point.value;
  });
  if (around.innermost != nullptr) {
    // Without the wait, the CPU would have been ahead by no more than its length.
    const Span gap = idle_after(point.end);
    around.innermost->cell->causes.own_idle_after_waits +=
        std::min(point.value, gap.end - gap.start - data_waits_.overlap(gap));
  }
}

void CauseBook::on_memory(const Point& point, const Around& around) {
  const auto index = static_cast<std::size_t>(point.value);
  found.memory_places[index] = {coverage_.kind_of(point.part), coverage_.step_of(point.part),
                                around.innermost != nullptr ? around.innermost->row : kNone};
  if (const MemoryEvent& event = coverage_.memory[index]; event.kind == MemoryEvent::kChange) {
    for (const Open* open : around.ranges) {
      Causes& causes = open->cell->causes;
      causes.memory_kept += event.bytes;
      causes.memory_peak = std::max(causes.memory_peak, open->memory_gained += event.bytes);
    }
  }
}

}  // namespace torch_nvtx::report
