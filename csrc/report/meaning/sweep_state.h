// What sweep.cpp keeps track of as it walks through a rank's events.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "report/events/spans.h"
#include "report/meaning/coverage.h"
#include "report/meaning/placement.h"

namespace torch_nvtx::report {

// A range that is open at the moment the sweep has reached.
struct Open {
  Time start;
  Time end;
  Index row;
  Phase phase;
  Index range;  // kNone where a `seq` stands in for a gradient range
  Index part;   // of a step
  Index cell = kNone;
  Index visit = kNone;
  bool is_gradient = false;
  bool is_in_paired = false;  // it is a paired range, or lies in one
  Time paused_until =
      kEarliest;  // while another layer is recomputed inside it, or garbage collected
  // Since it opened. The level would also hold what other threads have allocated meanwhile.
  mutable std::int64_t memory_gained = 0;
};

struct ThreadState {
  std::vector<Open> open;          // by start
  std::vector<Index> last_places;  // outermost first; the next event is mostly in the same ones
  Time now = kEarliest;
  Time communicating_until = kEarliest;
  std::unordered_map<std::uint64_t, Index> creators;  // as in ProcessState, but during backward
};

struct PairedRange {
  Index row = kNone;
  bool has_forward = false;
  bool has_backward = false;
};

struct ProcessState {
  std::unordered_map<std::uint64_t, PairedRange> calls;  // by sequence id
  std::unordered_map<std::uint64_t, Index> creators;     // by `seq`: the range around the operator
  std::vector<Index> callers;
  Spans engine_busy;
  bool has_gradients = false;
};

struct Placed {
  Index row = kNone;
  Index parent = kNone;  // the range around it on its own thread
  bool has_backward = false;
};

}  // namespace torch_nvtx::report
