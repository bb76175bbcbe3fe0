// Chooses the part of a rank's events that a report covers, and gives each to its step: the capture
// window, less the steps that are incomplete.
#pragma once

#include <cstddef>
#include <vector>

#include "report/events/events.h"
#include "report/events/spans.h"
#include "report/meaning/points.h"

namespace torch_nvtx::report {

struct LeftOut {
  std::size_t incomplete_steps = 0;
  std::size_t compiling_steps = 0;
  std::size_t damaged_steps = 0;
  std::size_t unclosed_ranges = 0;
  std::size_t ranges_outside_window = 0;
  std::vector<Work> work;
};

struct StepKind {
  Index name;  // kNone for a kind that is not shown as one
  bool is_found;
  bool has_backward = false;
  std::size_t steps = 0;
};

struct Step {
  std::uint64_t number;  // as the program counted
  Index kind;
};

struct CoveredPart {
  Span span;
  Index thread;
  Index step;  // in Coverage::steps, or kNone for what is outside them
  Index kind;  // in Coverage::kinds
};

struct Coverage {
  std::vector<Range> ranges;        // in the order that they open
  std::vector<Work> work;           // in the order of launch
  std::vector<Point> points;        // in order
  std::vector<MemoryEvent> memory;  // all of one device's, also those that are not covered
  std::vector<Recompilation> recompilations;  // in the window, whose steps are left out
  bool has_window = false;
  bool has_reached_limit = false;
  bool has_operations = false;
  std::vector<StepKind> kinds;
  std::vector<CoveredPart> parts;  // of the complete steps
  std::vector<Step> steps;
  // Rounds of a range need not be the whole job. What is outside them has this part, and a kind of
  // its own. Without it, what happens between two steps belongs to the later one.
  Index outside = kNone;
  LeftOut left_out;

  // Whether the step is not over until this work is.
  [[nodiscard]] bool counts_for_its_step(const Work& each) const {
    return each.part != kNone && each.part != outside && each.launch.thread != kNone &&
           each.launch.time <= parts[each.part].span.end;
  }

  // With no steps, all is in one step of one kind.
  [[nodiscard]] Index kind_of(Index part) const { return part != kNone ? parts[part].kind : 0; }
  [[nodiscard]] Index step_of(Index part) const { return part != kNone ? parts[part].step : 0; }
};

struct Choices {
  bool whole = false;       // only unclosed ranges are left out
  bool operators = false;   // are rows too
  bool for_export = false;  // every call gets its row, and CPU time is not divided
  Index only_step = kNone;  // the other steps go into a kind with no name
};

// The processes must have been interpreted.
Coverage choose_coverage(const Events& events, const Names& names,
                         const std::vector<Index>& processes, const Choices& choices);

}  // namespace torch_nvtx::report
