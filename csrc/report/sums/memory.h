// Finds the peak of a rank's memory, and who holds what at that moment.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "report/meaning/placement.h"

namespace torch_nvtx::report {

// Where a memory event is. One that the report does not cover stays as it is here.
struct MemoryPlace {
  Index kind = kNone;
  Index step = 0;
  Index row = kNone;
};

std::vector<MemoryPlace> memory_places(const Coverage& coverage, const Placement& placement);

struct MemoryPeak {
  struct Level {
    Time time;
    std::int64_t bytes;
    Index row;
  };

  std::int64_t bytes = 0;
  std::int64_t refused = 0;            // the size of the request that failed, if the peak is that
  Index row = kNone;                   // that was running
  std::array<std::int64_t, 3> held{};  // by parameters, gradients and optimizer state
  bool has_holders = false;            // the profile says who holds memory
  std::map<Index, std::int64_t> by_row;
  std::vector<Level> levels;  // through the step of the peak
};

struct Growth {
  Index cell;
  Index line;  // or kNone
  std::int64_t bytes;
};

// The blocks from before the last step that are never freed, of the lines that leave some in step
// after step. None unless the level rises with them, which it does not for a cache of the last few
// batches.
std::vector<Growth> find_growth(const Coverage& coverage, const Placement& placement);

// Whether the last thing that the process asked for was refused.
bool ends_out_of_memory(const std::vector<MemoryEvent>& events);

// In the steps of one kind, or with kNone of all. A refusal at the end counts as the peak.
std::optional<MemoryPeak> find_peak(const std::vector<MemoryEvent>& events,
                                    const std::vector<MemoryPlace>& places, Index kind);

}  // namespace torch_nvtx::report
