// Turns a process's details into moments, each of which belongs to the ranges around it.
#pragma once

#include <cstdint>
#include <vector>

#include "report/timeline.h"

namespace torch_nvtx::report {

struct Point {
  enum Kind : std::uint8_t { kOperation, kBytes, kShapes, kWait, kMemory };

  Time time;
  Index thread;
  Kind kind;
  Time end = 0;            // of an operation or a wait
  std::int64_t value = 0;  // bytes (-1 if unknown), a text, or the number of a memory event
  const Cost* cost = nullptr;
  // For an operation: how it counts, given those around it and inside it.
  Cost::Status status = Cost::kLight;
  Index part = kNone;  // of a step, once the coverage has been chosen
};

// In no order. Memory events are not among them.
std::vector<Point> points_of(const Timeline& timeline, const Process& process);

}  // namespace torch_nvtx::report
