#include "report/attribute.h"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include "report/classify.h"
#include "report/operator_label.h"
#include "report/replays.h"
#include "report/sweep_state.h"

namespace torch_nvtx::report {
namespace {

// Walks through the ranges and launches of a rank in the order of time.
class Sweep {
 public:
  Sweep(const Timeline& timeline, const Coverage& coverage, bool operators)
      : timeline_(timeline),
        coverage_(coverage),
        operators_(operators),
        placed_(coverage.ranges.size()),
        kernel_kinds_(timeline.strings),
        causes_(timeline, coverage, result_.tree),
        replays_(timeline, coverage, result_.tree) {
    std::unordered_map<Index, std::vector<Span>> busy;
    std::unordered_map<Index, std::vector<Span>> nodes;  // which stand in for gradient ranges
    for (const Range& range : coverage.ranges) {
      const Thread& thread = timeline.threads[range.thread];
      ProcessState& process = processes_[thread.process];
      if (threads_.try_emplace(range.thread).second && thread.is_caller) {
        process.callers.push_back(range.thread);
      }
      process.has_gradients |= range.role == Role::kGradient;
      if (thread.is_autograd && range.role == Role::kGradient) {
        busy[thread.process].push_back({range.start, range.end});
      } else if (thread.is_autograd && range.role == Role::kEngine && range.number) {
        nodes[thread.process].push_back({range.start, range.end});
      }
    }
    for (auto& [index, process] : processes_) {
      process.engine_busy = Spans(std::move(process.has_gradients ? busy[index] : nodes[index]));
    }
  }

  Attribution run() {
    const auto& ranges = coverage_.ranges;
    Index next = 0;
    auto point = coverage_.points.begin();
    const auto enter_until = [&](Time time) {
      for (; next < ranges.size() && ranges[next].start <= time; ++next) {
        enter(next);
      }
    };
    const auto reach = [&](Time time) {
      for (; point != coverage_.points.end() && point->time <= time; ++point) {
        enter_until(point->time);
        causes_.on_point(*point, ranges_around(point->thread, point->time));
      }
      enter_until(time);
    };
    for (const Work& work : coverage_.work) {
      reach(work.launch.time);
      launch(work);
    }
    reach(kLatest);
    for (const auto& [thread, state] : threads_) {
      advance(thread, kLatest);
    }
    result_.causes = std::move(causes_.found);
    result_.has_unmapped_nodes = replays_.has_unmapped_nodes();
    return std::move(result_);
  }

 private:
  ProcessState& process_of(Index thread) { return processes_[timeline_.threads[thread].process]; }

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
    Measure& cpu = state.open.back().cell->cpu;
    cpu.own += span.end - span.start - waited;
    cpu.own_communication += communication;
    if (communication == 0 && 2 * waited < span.end - span.start) {
      causes_.on_own_time(state.open.back(), span);
    }
    for (const Open& open : state.open) {
      if (communication > 0 && open.paused_until < span.end) {
        open.cell->cpu.communication += communication;
      }
    }
  }

  // Calls `visit` with each range that waits, at `time`, for `thread` to do its work.
  template <typename Visit>
  void for_each_caller_range(Index thread, Time time, Visit visit) {
    if (!timeline_.threads[thread].is_autograd && !timeline_.threads[thread].is_assistant) {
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
    const auto holds = [&range](const Open& open) { return open.end >= range.end; };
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
    Open open{range.start, range.end, kNone, kForward, index, range.part};
    open.is_in_paired = is_paired(range) || (parent && parent->is_in_paired);
    bool is_new = !range.is_continued;
    if (is_paired(range)) {
      PairedRange unpaired;
      PairedRange& call = range.number ? process_of(range.thread).calls[*range.number] : unpaired;
      if (call.row == kNone) {
        call.row = tree.row_of_call(range.is_inner ? tree.outside_calls(above) : above, range);
      }
      open.row = call.row;
      open.phase = phase_of(range);
      open.is_gradient = range.role == Role::kGradient;
      is_new =
          is_new && !std::exchange(open.is_gradient ? call.has_backward : call.has_forward, true);
    } else {
      open.row = tree.child(above, range);
      // Operators and libraries' ranges take the phase that they run in. Outside our own ranges,
      // one in the default domain is the script's, and is `forward` as it was written.
      const bool is_scripts = !open.is_in_paired && range.role != Role::kOperator &&
                              timeline_.strings[range.domain].empty();
      open.phase = parent && !is_scripts && range.role != Role::kStep ? parent->phase : kForward;
    }
    open.find_cell(tree, coverage_).calls += is_new ? 1 : 0;
    return open;
  }

  // Checkpointing runs a whole block again inside the gradient range of its last layer.
  void pause_gradients(const Open& recompute, ThreadState& state) {
    for (Open& open : state.open) {
      if (open.is_gradient && open.paused_until < recompute.end && open.end >= recompute.end &&
          !result_.tree.is_above(open.row, recompute.row)) {
        open.paused_until = recompute.end;
        open.cell->cpu.add(recompute.start - recompute.end, coverage_.step_of(open.part));
        causes_.on_pause(open, {recompute.start, recompute.end});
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
      Open open{engine.start, engine.end, placed_[index].row, kBackward, kNone, engine.part};
      open.is_gradient = true;
      Cell& cell = open.find_cell(result_.tree, coverage_);
      cell.calls += std::exchange(placed_[index].has_backward, true) ? 0 : 1;
      push(open, state);
    });
  }

  void push(const Open& open, ThreadState& state) {
    if (state.open.size() >= 2 * kMaxNesting) {
      throw BadProfile("a thread has more ranges open at once than the limit of " +
                       std::to_string(2 * kMaxNesting));
    }
    open.cell->cpu.add(open.end - open.start, coverage_.step_of(open.part));
    causes_.on_open(state.open.emplace_back(open));
  }

  // The result holds until the next call.
  Around& ranges_around(Index thread, Time time) {
    around_.ranges.clear();
    around_.innermost = nullptr;
    if (thread == kNone) {
      return around_;
    }
    const Open*& innermost = around_.innermost;
    const ThreadState& state = advance(thread, time);
    for_each_caller_range(thread, time, [&](const Open& open) {
      around_.ranges.push_back(&open);
      innermost = innermost == nullptr || open.start >= innermost->start ? &open : innermost;
    });
    for (const Open& open : state.open) {
      if (open.paused_until < time) {
        around_.ranges.push_back(&open);
      }
      innermost = &open;
    }
    return around_;
  }

  void launch(const Work& work) {
    const auto [time, thread] = work.launch;
    const Time duration = work.end - work.start;
    const KernelKind& kernel_kind = kernel_kinds_.of(work);
    bool communicates = kernel_kind.is_collective;
    const auto add_kernel = [&](Kernels& kernels) {
      Kernel& kernel = kernels[work.name];
      ++kernel.calls;
      kernel.time += duration;
    };
    const auto count_in = [&](Cell& cell) {
      cell.gpu.add(duration, coverage_.step_of(work.part));
      cell.gpu.communication += communicates ? duration : 0;
      cell.gpu_copies += work.is_copy ? duration : 0;
      ++cell.gpu_ops;
      add_kernel(cell.kernels);
    };

    Around& around = ranges_around(thread, time);
    if (thread != kNone) {
      communicates |= threads_[thread].communicating_until >= time;
      for (const Open& open : replays_.ranges_of(work, threads_[thread], around.innermost)) {
        around.innermost = around.ranges.emplace_back(&open);
      }
      causes_.on_launch(work, kernel_kind, around);
    }
    for (const Open* open : around.ranges) {
      count_in(*open->cell);
    }
    const Open* innermost = around.innermost;
    const Index kind = coverage_.kind_of(innermost != nullptr ? innermost->part : work.part);
    count_in(result_.everything[kind]);
    if (innermost == nullptr) {
      count_in(result_.unattributed[kind]);
      return;
    }
    Cell& owner = *innermost->cell;
    owner.gpu.own += duration;
    add_kernel(owner.own_kernels);
    if (communicates) {
      owner.gpu.own_communication += duration;
    } else if (innermost->phase == kForward && timeline_.threads[thread].is_autograd) {
      owner.gpu_own_by_engine += duration;
    }
  }

  const Timeline& timeline_;
  const Coverage& coverage_;
  bool operators_;
  std::vector<Placed> placed_;  // for each range
  std::unordered_map<Index, ThreadState> threads_;
  std::unordered_map<Index, ProcessState> processes_;
  Around around_;
  KernelKinds kernel_kinds_;
  Attribution result_;
  CauseBook causes_;
  Replays replays_;
};

}  // namespace

Attribution attribute(const Timeline& timeline, const Coverage& coverage, bool operators) {
  return Sweep(timeline, coverage, operators).run();
}

}  // namespace torch_nvtx::report
