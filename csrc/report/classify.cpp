#include "report/classify.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "wire/wire.h"

namespace torch_nvtx::report {
namespace {

// The latest range with the mark's id is the one that it stands for.
void apply_pairings(Process& process) {
  std::map<std::pair<Index, std::uint64_t>, std::vector<Range*>> candidates;
  for (const Pairing& mark : process.pairings) {
    candidates.try_emplace({mark.thread, mark.id});
  }
  for (Range& range : process.ranges) {
    if (!candidates.empty() && range.role == Role::kPlain && range.number) {
      if (const auto found = candidates.find({range.thread, *range.number});
          found != candidates.end()) {
        found->second.push_back(&range);
      }
    }
  }
  for (const Pairing& mark : process.pairings) {
    const auto& ranges = candidates[{mark.thread, mark.id}];
    const auto later = std::partition_point(
        ranges.begin(), ranges.end(), [&mark](const Range* r) { return r->start <= mark.time; });
    if (later != ranges.begin() && (*std::prev(later))->end >= mark.time) {
      (*std::prev(later))->role = mark.role;
    }
  }
}

// Moves each node's `seq` to the engine's range around it, which also holds the work of summing
// the node's outputs. Before torch 1.10 the node is on its own, and stands in for that range.
void find_nodes(Timeline& timeline, Process& process) {
  struct State {
    Time backward_until = kEarliest;
    Range* engine = nullptr;
  };
  std::unordered_map<Index, State> states;
  for (Range& range : process.ranges) {
    if (!range.closed) {
      continue;
    }
    State& state = states[range.thread];
    range.in_backward = range.start < state.backward_until;
    if (range.role == Role::kForward && !range.number && range.in_backward) {
      range.role = Role::kRecompute;  // a module in a trace of torch.profiler's, which has no phase
    } else if (range.role == Role::kOperator && range.number) {
      Range* engine = state.engine;
      if (engine != nullptr && engine->name == range.name && range.end <= engine->end) {
        engine->number = std::exchange(range.number, std::nullopt);
        state.engine = nullptr;
      } else if (!range.in_backward && timeline.threads[range.thread].is_autograd &&
                 timeline.strings[range.name].find("Backward") != std::string::npos) {
        range.role = Role::kEngine;
      }
    } else if (range.role == Role::kEngine) {
      state.engine = &range;
    }
    if (is_backward(range)) {
      state.backward_until = std::max(state.backward_until, range.end);
    }
  }
}

void find_threads(Timeline& timeline, const Process& process) {
  std::unordered_set<Index> backward;
  std::unordered_set<Index> forward;
  std::unordered_set<Index> layers;
  std::unordered_set<Index> looping;
  for (const Mark& mark : process.marks) {
    if (mark.kind != kNone) {  // its step's range may have begun before the recording
      looping.insert(mark.thread);
    }
  }
  for (const Range& range : process.ranges) {
    if (is_backward(range)) {
      backward.insert(range.thread);
    } else if (range.role == Role::kStep ||
               (timeline.strings[range.domain] == wire::kLoopDomain &&
                timeline.strings[range.name] == wire::kBackwardRange)) {
      looping.insert(range.thread);
    } else if (range.closed && !range.in_backward && range.role == Role::kForward) {
      forward.insert(range.thread);
      if (timeline.strings[range.domain] == wire::kForwardDomain) {
        layers.insert(range.thread);
      }
    }
  }
  for (const Index index : process.threads) {
    Thread& thread = timeline.threads[index];
    // Old profiles do not name the engine's threads.
    thread.is_autograd |= !thread.is_main && backward.count(index) > 0 &&
                          forward.count(index) + looping.count(index) == 0;
    thread.is_caller = !thread.is_autograd && (looping.empty() || looping.count(index) > 0);
    thread.is_assistant = !thread.is_autograd && !thread.is_caller && layers.count(index) > 0;
  }
}

}  // namespace

void classify(Timeline& timeline, Process& process) {
  std::stable_sort(process.ranges.begin(), process.ranges.end(), opens_before);
  apply_pairings(process);
  std::stable_sort(process.marks.begin(), process.marks.end(),
                   [](const Mark& a, const Mark& b) { return a.time < b.time; });
  find_nodes(timeline, process);
  find_threads(timeline, process);
}

bool runs_a_model(const Process& process) {
  return !process.work.empty() ||
         std::any_of(process.ranges.begin(), process.ranges.end(), [](const Range& range) {
           return range.role == Role::kStep || range.role == Role::kWindow || is_backward(range);
         });
}

}  // namespace torch_nvtx::report
