#include "report/attribute.h"

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "report/classify.h"
#include "report/operator_label.h"
#include "report/sweep_state.h"

namespace torch_nvtx::report {
namespace {

bool is_collective(const std::string& kernel) {
  return starts_with(kernel, "nccl") || starts_with(kernel, "void nccl");
}

Phase phase_of(const Range& paired) {
  if (paired.role == Role::kGradient) {
    return kBackward;
  }
  return paired.role == Role::kRecompute ? kRecompute : kForward;
}

// Walks through the ranges and launches of a rank in the order of time.
class Sweep {
 public:
  Sweep(const Timeline& timeline, const Coverage& coverage, bool operators)
      : timeline_(timeline),
        coverage_(coverage),
        operators_(operators),
        placed_(coverage.ranges.size()) {
    std::unordered_map<Index, std::vector<Span>> busy;
    for (const Range& range : coverage.ranges) {
      const Thread& thread = timeline.threads[range.thread];
      ProcessState& process = processes_[thread.process];
      if (threads_.try_emplace(range.thread).second && thread.is_caller) {
        process.callers.push_back(range.thread);
      }
      process.has_gradients |= range.role == Role::kGradient;
      if (thread.is_autograd && range.role == Role::kGradient) {
        busy[thread.process].push_back({range.start, range.end});
      }
    }
    for (auto& [process, spans] : busy) {
      processes_[process].engine_busy = Spans(std::move(spans));
    }
  }

  Attribution run() {
    const auto& ranges = coverage_.ranges;
    Index next = 0;
    for (const Work& work : coverage_.work) {
      for (; next < ranges.size() && ranges[next].start <= work.launch.time; ++next) {
        enter(next);
      }
      launch(work);
    }
    for (; next < ranges.size(); ++next) {
      enter(next);
    }
    for (const auto& [thread, state] : threads_) {
      advance(thread, kLatest);
    }
    return std::move(result_);
  }

 private:
  Cell& cell_of(const Open& open) { return result_.tree.rows[open.row].cells.at(open.phase); }
  ProcessState& process_of(Index thread) { return processes_[timeline_.threads[thread].process]; }

  // What happens between two steps belongs to the later one.
  void reach(Time time) {
    const auto& ends = coverage_.step_ends;
    while (step_ + 1 < ends.size() && ends[step_] <= time) {
      ++step_;
    }
  }

  // Closes the thread's ranges that end before `time`, and books its own CPU time up to then.
  ThreadState& advance(Index thread, Time time) {
    ThreadState& state = threads_[thread];
    auto& open = state.open;
    while (!open.empty()) {
      const auto first_to_end = std::min_element(
          open.rbegin(), open.rend(), [](const Open& a, const Open& b) { return a.end < b.end; });
      book_own_time(thread, state, std::min(time, first_to_end->end));
      if (first_to_end->end >= time) {
        break;
      }
      open.erase(std::next(first_to_end).base());
    }
    state.now = time;
    return state;
  }

  void book_own_time(Index thread, ThreadState& state, Time until) {
    const Span span{std::exchange(state.now, until), until};
    const Time communication =
        std::clamp(state.communicating_until, span.start, span.end) - span.start;
    // A caller only waits while the engine's threads run layers, and those book that time.
    const bool may_wait = timeline_.threads[thread].is_caller && communication == 0;
    const Time waited = may_wait ? process_of(thread).engine_busy.overlap(span) : 0;
    Measure& cpu = cell_of(state.open.back()).cpu;
    cpu.own += span.end - span.start - waited;
    cpu.own_communication += communication;
    for (const Open& open : state.open) {
      if (communication > 0 && open.paused_until < span.end) {
        cell_of(open).cpu.communication += communication;
      }
    }
  }

  // Calls `visit` with each range that waits, at `time`, for the engine's thread `thread`.
  template <typename Visit>
  void for_each_caller_range(Index thread, Time time, Visit visit) {
    if (!timeline_.threads[thread].is_autograd) {
      return;
    }
    for (const Index caller : process_of(thread).callers) {
      for (const Open& open : advance(caller, time).open) {
        if (open.phase == kForward) {
          visit(open);
        }
      }
    }
  }

  std::optional<Open> parent_of(const Range& range, const ThreadState& state) {
    const auto holds = [&range](const Open& open) {
      return open.end >= range.end && !open.leaves_its_step;
    };
    if (const auto found = std::find_if(state.open.rbegin(), state.open.rend(), holds);
        found != state.open.rend()) {
      return *found;
    }
    std::optional<Open> parent;
    for_each_caller_range(range.thread, range.start, [&](const Open& open) {
      if (holds(open) && (!parent || open.start >= parent->start)) {
        parent = open;
        parent->range = kNone;
      }
    });
    return parent;
  }

  void enter(Index index) {
    const Range& range = coverage_.ranges[index];
    reach(range.start);
    ThreadState& state = advance(range.thread, range.start);
    if (range.role == Role::kCommunication) {
      state.communicating_until = std::max(state.communicating_until, range.end);
      return;
    }
    if (range.role == Role::kEngine) {
      trace_by_seq(range, state);
      return;
    }
    const bool is_row = range.role != Role::kOperator || operators_;
    if (!is_row && !range.number) {
      return;
    }
    const std::optional<Open> parent = parent_of(range, state);
    placed_[index].parent = parent ? parent->range : kNone;
    if (range.role == Role::kOperator && range.number) {
      // Several operators can show one `seq`. The last of them made the node.
      auto& creators = range.in_backward ? state.creators : process_of(range.thread).creators;
      creators[*range.number] = is_row ? index : placed_[index].parent;
    }
    if (is_row) {
      Open open = place(index, parent);
      open.leaves_its_step = range.start < state.step_until && state.step_until < range.end;
      if (range.role == Role::kStep) {
        state.step_until = std::max(state.step_until, range.end);
      }
      placed_[index].row = open.row;
      if (range.role == Role::kRecompute) {
        pause_gradients(open, state);
      }
      push(open, state);
    }
  }

  // Finds the range's cell and counts the call.
  Open place(Index index, const std::optional<Open>& parent) {
    const Range& range = coverage_.ranges[index];
    Tree& tree = result_.tree;
    const Index above = parent ? parent->row : kNone;
    Open open{range.start, range.end, kNone, kForward, index};
    bool is_new = true;
    if (is_paired(range)) {
      PairedRange unpaired;
      PairedRange& call = range.number ? process_of(range.thread).calls[*range.number] : unpaired;
      is_new = call.row == kNone;
      if (is_new) {
        call.row = row_of_call(range, above);
      }
      open.row = call.row;
      open.phase = phase_of(range);
      if (range.role == Role::kGradient) {
        open.is_gradient = true;
        is_new = !std::exchange(call.has_backward, true);
      }
    } else {
      open.row = tree.child(above, range.domain, range.name);
      // Operators and libraries' ranges take the phase that they run in.
      const bool is_users =
          range.role != Role::kOperator && timeline_.strings[range.domain].empty();
      open.phase = parent && !is_users && range.role != Role::kStep ? parent->phase : kForward;
    }
    cell_of(open).calls += is_new ? 1 : 0;
    return open;
  }

  Index row_of_call(const Range& range, Index above) {
    Tree& tree = result_.tree;
    // A recompute has a new id, and a gradient range's forward may lie before the window.
    if (range.role != Role::kForward) {
      if (const Index row = tree.nearest(range.name, above); row != kNone) {
        return row;
      }
    }
    return remembered_child(range, above);
  }

  Index remembered_child(const Range& range, Index above) {
    Tree& tree = result_.tree;
    const std::size_t rows = tree.rows.size();
    const Index row = tree.child(above, range.domain, range.name);
    if (tree.rows.size() > rows) {
      tree.remember(row);
    }
    return row;
  }

  // Checkpointing runs a whole block again inside the gradient range of its last layer.
  void pause_gradients(const Open& recompute, ThreadState& state) {
    for (Open& open : state.open) {
      if (open.is_gradient && open.paused_until < recompute.end && open.end >= recompute.end &&
          !result_.tree.is_above(open.row, recompute.row)) {
        open.paused_until = recompute.end;
        cell_of(open).cpu.add(recompute.start - recompute.end, step_);
      }
    }
  }

  // Without gradient ranges, a node counts as the backward of the ranges around its operator.
  void trace_by_seq(const Range& engine, ThreadState& state) {
    const ProcessState& process = process_of(engine.thread);
    if (process.has_gradients || !engine.number) {
      return;
    }
    // Each thread counts for itself. A node inside a node was made by a reentrant checkpoint.
    const bool made_here = engine.in_backward || process.creators.count(*engine.number) == 0;
    const auto& creators = made_here ? state.creators : process.creators;
    const auto creator = creators.find(*engine.number);
    std::vector<Index> chain;
    for (Index index = creator != creators.end() ? creator->second : kNone; index != kNone;
         index = placed_[index].parent) {
      chain.push_back(index);
    }
    std::for_each(chain.rbegin(), chain.rend(), [&](Index index) {
      const Open open{engine.start, engine.end, placed_[index].row, kBackward, kNone};
      cell_of(open).calls += std::exchange(placed_[index].has_backward, true) ? 0 : 1;
      push(open, state);
    });
  }

  void push(const Open& open, ThreadState& state) {
    if (state.open.size() >= 2 * kMaxNesting) {
      throw BadProfile("a thread has more ranges open at once than the limit of " +
                       std::to_string(2 * kMaxNesting));
    }
    Cell& cell = cell_of(open);
    cell.ran = true;
    cell.cpu.add(open.end - open.start, step_);
    state.open.push_back(open);
  }

  // The cells that a replayed kernel had at capture, below those that are open now.
  const std::vector<Open>& replayed(const Work& work, const ThreadState& state,
                                    const Open* innermost) {
    replayed_.clear();
    if (work.capture == kNone) {
      return replayed_;
    }
    const Index process = timeline_.threads[work.launch.thread].process;
    const auto& ranges = timeline_.processes[process].captures[work.capture].ranges;
    result_.has_unmapped_nodes |= ranges.empty();
    Tree& tree = result_.tree;
    Index above = innermost != nullptr ? innermost->row : kNone;
    for (const Range& range : ranges) {
      const auto is_same = [&](const Open& open) { return tree.rows[open.row].name == range.name; };
      const auto found = std::find_if(state.open.rbegin(), state.open.rend(), is_same);
      if (found != state.open.rend()) {  // as the model is, around a replay by torch.compile
        above = found->row;
        replayed_.clear();
        continue;
      }
      Phase phase = replayed_.empty() ? (innermost != nullptr ? innermost->phase : kForward)
                                      : replayed_.back().phase;
      phase = is_paired(range) ? phase_of(range) : phase;
      above = range.role == Role::kRecompute ? row_of_call(range, above)
                                             : remembered_child(range, above);
      if (range.role == Role::kRecompute) {
        const auto pauses = [&](const Open& open) {
          return open.phase == kBackward && !tree.is_above(open.row, above);
        };
        replayed_.erase(std::remove_if(replayed_.begin(), replayed_.end(), pauses),
                        replayed_.end());
      }
      Cell& cell = cell_of(replayed_.emplace_back(Open{0, 0, above, phase, kNone}));
      cell.ran = true;
      const auto call = std::make_tuple(above, phase, range.number.value_or(range.start));
      const auto [last, is_new] = last_replay_.try_emplace(call, work.launch.time);
      cell.calls +=
          is_new || std::exchange(last->second, work.launch.time) != work.launch.time ? 1 : 0;
    }
    return replayed_;
  }

  void launch(const Work& work) {
    const auto [time, thread] = work.launch;
    reach(time);
    const Time duration = work.end - work.start;
    bool communicates = is_collective(timeline_.strings[work.name]);
    const auto count_in = [&](Cell& cell) {
      cell.gpu.add(duration, step_);
      cell.gpu.communication += communicates ? duration : 0;
      ++cell.gpu_ops;
      Kernel& kernel = cell.kernels[work.name];
      ++kernel.calls;
      kernel.time += duration;
    };

    const Open* innermost = nullptr;
    if (thread != kNone) {
      const ThreadState& state = advance(thread, time);
      communicates |= state.communicating_until >= time;
      for_each_caller_range(thread, time, [&](const Open& open) {
        count_in(cell_of(open));
        innermost = innermost == nullptr || open.start >= innermost->start ? &open : innermost;
      });
      for (const Open& open : state.open) {
        if (open.paused_until < time) {
          count_in(cell_of(open));
        }
        innermost = &open;
      }
      for (const Open& open : replayed(work, state, innermost)) {
        count_in(cell_of(open));
        innermost = &open;
      }
    }
    count_in(result_.everything);
    if (innermost == nullptr) {
      count_in(result_.unattributed);
      return;
    }
    Measure& gpu = cell_of(*innermost).gpu;
    gpu.own += duration;
    gpu.own_communication += communicates ? duration : 0;
  }

  const Timeline& timeline_;
  const Coverage& coverage_;
  bool operators_;
  std::vector<Placed> placed_;  // for each range
  std::unordered_map<Index, ThreadState> threads_;
  std::unordered_map<Index, ProcessState> processes_;
  std::vector<Open> replayed_;
  std::map<std::tuple<Index, Phase, std::uint64_t>, Time> last_replay_;  // of each captured call
  std::size_t step_ = 0;
  Attribution result_;
};

}  // namespace

Attribution attribute(const Timeline& timeline, const Coverage& coverage, bool operators) {
  return Sweep(timeline, coverage, operators).run();
}

}  // namespace torch_nvtx::report
