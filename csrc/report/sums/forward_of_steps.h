#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "report/sums/tables.h"

namespace torch_nvtx::report {

// Another's profile may have no range around the model. What its step does itself is then forward,
// until the step's last backward pass is over.
class ForwardOfSteps {
 public:
  explicit ForwardOfSteps(const Rank& rank) : rank_(&rank) {
    const auto is_others = [&rank](Index index) {
      const Process& process = rank.events.processes[index];
      return process.step_source != StepSource::kNowhere && !process.is_annotated_by_us;
    };
    if (std::none_of(rank.processes.begin(), rank.processes.end(), is_others)) {
      return;
    }
    backward_ends_.assign(rank.coverage.parts.size(), kEarliest);
    std::vector<Span> operators;
    for (const Range& range : rank.coverage.ranges) {
      if (range.role == Role::kEngine) {
        extend(range.part, range.end);
      } else if (range.role == Role::kOperator && !range.in_backward &&
                 rank.events.threads[range.thread].is_caller) {
        operators.push_back({range.start, range.end});
      }
    }
    operators_ = Spans(std::move(operators));
    for (const Visit& visit : rank.placement.visits) {
      if (rank.placement.row_at(visit.place)->purpose == Purpose::kBackward) {
        extend(visit.part, visit.span.end);
      }
    }
    for (const Work& work : rank.coverage.work) {
      if (work.launch.thread != kNone && rank.events.threads[work.launch.thread].is_autograd) {
        extend(work.part, work.launch.time);
      }
    }
  }

  [[nodiscard]] bool holds(Index place, Index part, Time time) const {
    if (backward_ends_.empty() || part == kNone) {
      return false;
    }
    const Row* row = rank_->placement.row_at(place);
    return row != nullptr && row->role == Role::kStep &&
           (backward_ends_[part] == kEarliest || time < backward_ends_[part]);
  }

  // On the CPU only operators count, since the rest may be anything.
  [[nodiscard]] Time time_in(const Stretch& stretch) const {
    if (stretch.communicates || !holds(stretch.place, stretch.part, stretch.span.start)) {
      return 0;
    }
    const Time last = backward_ends_[stretch.part];
    const Time end = last == kEarliest ? stretch.span.end : std::min(stretch.span.end, last);
    return std::min(operators_.overlap({stretch.span.start, end}),
                    length_of(stretch.span) - stretch.waited);
  }

 private:
  void extend(Index part, Time time) {
    if (part != kNone) {
      backward_ends_[part] = std::max(backward_ends_[part], time);
    }
  }

  const Rank* rank_;
  std::vector<Time> backward_ends_;  // for each part of a step
  Spans operators_;
};

}  // namespace torch_nvtx::report
