#include "report/meaning/replays.h"

#include <algorithm>
#include <utility>

namespace torch_nvtx::report {

const std::vector<Open>& Replays::ranges_of(const Work& work, const ThreadState& thread,
                                            const Open* innermost) {
  ranges_.clear();
  if (work.capture == kNone) {
    return ranges_;
  }
  const Process& process = events_.processes[events_.threads[work.launch.thread].process];
  const auto& [made, captured] = process.captures[work.capture];
  // A node with no range around it, such as the loss's, is in its right place if ranges were being
  // recorded as it was made.
  has_unmapped_nodes_ |=
      made.thread == kNone || process.ranges.empty() || made.time < process.ranges.front().start;
  const Phase outer_phase = innermost != nullptr ? innermost->phase : kForward;
  Index above = innermost != nullptr ? innermost->row : kNone;
  for (const Range& range : captured) {
    const auto is_same = [&](const Open& open) { return tree_.rows[open.row].name == range.name; };
    const auto found = std::find_if(thread.open.rbegin(), thread.open.rend(), is_same);
    if (found != thread.open.rend()) {  // as the model is, around a replay by torch.compile
      above = found->row;
      ranges_.clear();
      continue;
    }
    const Phase inherited = ranges_.empty() ? outer_phase : ranges_.back().phase;
    const Phase phase = is_paired(range) ? phase_of(range) : inherited;
    if (range.role == Role::kRecompute) {
      above = tree_.row_of_call(above, range);
      const auto pauses = [&](const Open& open) {
        return open.phase == kBackward && !tree_.is_above(open.row, above);
      };
      ranges_.erase(std::remove_if(ranges_.begin(), ranges_.end(), pauses), ranges_.end());
    } else {
      above = tree_.remembered_child(above, range);
    }
    ranges_.push_back({0, 0, above, phase, kNone, work.part});
    count_call(ranges_.back(), range, work.launch);
  }
  return ranges_;
}

// All kernels of a replay share one launch, so a call counts at the first of its kernels.
void Replays::count_call(Open& open, const Range& range, Launch launch) {
  const auto call = std::make_tuple(open.row, open.phase, range.number.value_or(range.start));
  const auto [last, is_new] = last_launch_.try_emplace(call, launch.time);
  open.cell = placement_.cell_of(open.row, open.phase, coverage_.kind_of(open.part));
  if (is_new || std::exchange(last->second, launch.time) != launch.time) {
    placement_.add_visit({launch.time, launch.time}, open.cell, open.part, launch.thread,
                         Visit::kCall);
  }
}

}  // namespace torch_nvtx::report
