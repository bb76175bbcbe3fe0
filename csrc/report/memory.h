// Finds the peak of a rank's memory, and who holds what at that moment.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "report/timeline.h"

namespace torch_nvtx::report {

// Where the sweep found a memory event. One that the report does not cover stays as it is here.
struct MemoryPlace {
  Index kind = kNone;
  Index step = 0;
  Index row = kNone;
};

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

// Those of one device, in order: the GPU with the highest level, or else the CPU. None if a GPU is
// in use and has no level, since the CPU's would be taken for it.
std::vector<MemoryEvent> memory_events_of(const Timeline& timeline,
                                          const std::vector<Index>& processes);

// Whether the last thing that the process asked for was refused.
bool ends_out_of_memory(const std::vector<MemoryEvent>& events);

// In the steps of one kind, or with kNone of all. A refusal at the end counts as the peak.
std::optional<MemoryPeak> find_peak(const std::vector<MemoryEvent>& events,
                                    const std::vector<MemoryPlace>& places, Index kind);

}  // namespace torch_nvtx::report
