// Chooses the part of a rank's events that a report covers: its capture window, less the steps
// that are incomplete.
#pragma once

#include <cstddef>
#include <vector>

#include "report/spans.h"
#include "report/timeline.h"

namespace torch_nvtx::report {

struct LeftOut {
  std::size_t incomplete_steps = 0;
  std::size_t compiling_steps = 0;
  std::size_t unclosed_ranges = 0;
  std::size_t ranges_outside_window = 0;
  Time gpu = 0;
};

struct Coverage {
  std::vector<Range> ranges;  // in the order that they open
  std::vector<Work> work;     // in the order of launch
  std::vector<Time> step_ends;
  Spans steps;       // with their waits for data
  Spans data_waits;  // of the loop, or ranges that are named like one
  LeftOut left_out;
};

// The processes must have been classified. With `whole`, only unclosed ranges are left out.
Coverage choose_coverage(const Timeline& timeline, const std::vector<Index>& processes, bool whole);

}  // namespace torch_nvtx::report
