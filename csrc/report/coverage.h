// Chooses the part of a rank's events that a report covers, and gives each to its step: the capture
// window, less the steps that are incomplete.
#pragma once

#include <cstddef>
#include <vector>

#include "report/points.h"
#include "report/spans.h"
#include "report/timeline.h"

namespace torch_nvtx::report {

struct LeftOut {
  std::size_t incomplete_steps = 0;
  std::size_t compiling_steps = 0;
  std::size_t unclosed_ranges = 0;
  std::size_t ranges_outside_window = 0;
  std::vector<Work> work;
};

struct StepKind {
  Index name;
  bool is_found;
  bool has_backward = false;
  std::size_t steps = 0;
};

struct CoveredPart {
  Span span;
  Index thread;
  Index step;  // numbered through the rank
  Index kind;  // in Coverage::kinds
};

struct Coverage {
  std::vector<Range> ranges;        // in the order that they open
  std::vector<Work> work;           // in the order of launch
  std::vector<Point> points;        // in order
  std::vector<MemoryEvent> memory;  // all of one device's, also those that are not covered
  bool has_window = false;
  bool has_reached_limit = false;
  bool has_operations = false;
  std::vector<StepKind> kinds;
  std::vector<CoveredPart> parts;  // of the complete steps
  Index steps = 0;
  LeftOut left_out;

  // With no steps, all is in one step of one kind.
  [[nodiscard]] Index kind_of(Index part) const { return part != kNone ? parts[part].kind : 0; }
  [[nodiscard]] Index step_of(Index part) const { return part != kNone ? parts[part].step : 0; }
};

// The processes must have been classified. With `whole`, only unclosed ranges are left out.
Coverage choose_coverage(const Timeline& timeline, const std::vector<Index>& processes, bool whole);

}  // namespace torch_nvtx::report
