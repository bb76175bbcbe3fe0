// Sets the role of each range, as far as the reader could not know it.
#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "report/meaning/interpret.h"
#include "wire/wire.h"

namespace torch_nvtx::report {
namespace {

// Our own recordings show what nsys would. Ours also stand in for torch's modules and steps.
void drop_what_ours_replace(const Events& events, const Names& names, Process& process) {
  bool has_layers = false;
  bool has_steps = false;
  process.is_annotated_by_us = process.has_meanings || process.has_loop_domain;
  for (const Range& range : process.ranges) {
    if (!range.is_torchs) {
      process.is_annotated_by_us |= is_paired(range);
      has_layers |= is_paired(range) && events.strings[range.domain] == wire::kForwardDomain;
      has_steps |= range.role == Role::kStep && range.closed;
      process.step_source =
          range.role == Role::kStep ? StepSource::kOurRanges : process.step_source;
    }
  }
  const auto is_replaced = [&](const Range& range) {
    if (!range.is_torchs) {
      return false;
    }
    if (range.role == Role::kForward) {
      return has_layers;
    }
    return process.is_our_recording ||
           (has_steps && names.of(Subject::kLabel, range.name).has(Trait::kProfilerStep));
  };
  auto& ranges = process.ranges;
  ranges.erase(std::remove_if(ranges.begin(), ranges.end(), is_replaced), ranges.end());
}

void make_profiler_step(Events& events, Process& process, Range& range) {
  const std::string& name = events.strings[range.name];
  std::uint64_t number = 0;
  std::from_chars(name.data() + name.find('#') + 1, name.data() + name.size(), number);
  range.number = number;
  range.role = Role::kStep;
  range.name = events.strings.intern(wire::kStepRange);
  range.domain = events.strings.intern(wire::kLoopDomain);
  process.step_source = StepSource::kProfiler;
}

void read_torchs_labels(Events& events, const Names& names, Process& process) {
  const auto is_engine = [](const Range& range) { return range.role == Role::kEngine; };
  const bool has_engine = std::any_of(process.ranges.begin(), process.ranges.end(), is_engine);
  std::set<Index> modules;
  for (Range& range : process.ranges) {
    // Before torch 1.10 a backward node has no event of the engine's, and stands in for one.
    if (std::exchange(range.in_backward, false) && !has_engine) {
      range.role = Role::kEngine;
    }
    if (range.is_torchs && range.role == Role::kForward && modules.insert(range.name).second) {
      // torch names a module by its class and a number, as in Conv2d_0.
      const std::string& name = events.strings[range.name];
      process.facts.push_back("class " + name.substr(0, name.rfind('_')) + ": " + name);
    }
    if ((range.role != Role::kPlain && range.role != Role::kOperator) ||
        (process.is_annotated_by_us && !range.is_torchs)) {
      continue;
    }
    if (const Traits label = names.of(Subject::kLabel, range.name);
        label.has(Trait::kProfilerStep)) {
      make_profiler_step(events, process, range);
    } else if (label.has(Trait::kCollective)) {
      range.role = Role::kCommunication;
    } else if (label.has(Trait::kTorchsAnnotation)) {
      range.role = Role::kPlain;
      range.number.reset();
    }
  }
}

// When a loop ends, its profiler's last step holds only what came after the loop. And a step that
// is an hour away from the others has a wrong time.
void judge_profiler_steps(Process& process) {
  std::vector<Range*> steps;
  for (Range& range : process.ranges) {
    if (range.role == Role::kStep && process.step_source == StepSource::kProfiler) {
      steps.push_back(&range);
    }
  }
  const auto size_of = [&process](const Range* step) {
    return std::count_if(process.ranges.begin(), process.ranges.end(), [step](const Range& range) {
      const bool is_operator = range.role == Role::kOperator || range.role == Role::kEngine;
      return is_operator && step->start <= range.start && range.start < step->end;
    });
  };
  if (steps.size() > 1 && 2 * size_of(steps.back()) < size_of(steps[steps.size() - 2])) {
    steps.back()->closed = false;
  }
  if (steps.size() > 1 && steps[1]->start - steps[0]->end > 3600 * kSecond) {
    steps[0]->closed = false;
  }
}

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
void find_nodes(const Events& events, const Names& names, Process& process) {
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
      } else if (!range.in_backward && events.threads[range.thread].is_autograd &&
                 names.of(Subject::kLabel, range.name).has(Trait::kBackwardNode)) {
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

}  // namespace

void find_roles(Events& events, const Names& names, Process& process) {
  drop_what_ours_replace(events, names, process);
  read_torchs_labels(events, names, process);
  sort_unless_sorted(process.marks, [](const Mark& a, const Mark& b) { return a.time < b.time; });
  judge_profiler_steps(process);
  apply_pairings(process);
  find_nodes(events, names, process);
}

}  // namespace torch_nvtx::report
