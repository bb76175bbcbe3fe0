// Reads a process's steps from its `step` ranges and the verdicts that are marked inside them.
#pragma once

#include <cstddef>
#include <vector>

#include "report/events/events.h"
#include "report/events/spans.h"

namespace torch_nvtx::report {

// A stretch of one thread's time that belongs to a complete step. A step has several if another
// ran in between, as an evaluation may in the middle of a gradient accumulation.
struct StepPart {
  Span span;
  const Range* range;  // the first `step` range in it
};

struct CompleteStep {
  Index kind;     // its name
  bool is_found;  // by `torch-nvtx profile`, and not marked by the script
  std::vector<StepPart> parts;
};

struct LeftOutSpan {
  Span span;
  Index thread;
};

struct ProcessSteps {
  std::vector<CompleteStep> complete;
  std::vector<LeftOutSpan> left_out;
  std::size_t incomplete = 0;  // only those with something in them
  std::size_t compiling = 0;
  std::size_t damaged = 0;  // left out, because the profiler lost their GPU work
};

// With `whole`, every step that was closed is complete.
ProcessSteps read_steps(const Process& process, const Strings& strings, const Spans& window,
                        bool has_window, bool whole);

bool is_loop_data(const Range& range, const Strings& strings);

}  // namespace torch_nvtx::report
