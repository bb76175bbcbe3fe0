// What the sampler asks of the interpreter. python/stacks.cpp answers.
#pragma once

#include <cstdint>
#include <optional>

#include "nvtx/range_stack.h"
#include "wire/samples.h"

namespace torch_nvtx {

// Whose a file of code is. A line is the innermost frame in one of the first two.
enum class Owner : std::uint8_t {
  kProgram,
  kLibrary,
  kStandardLibrary,
  kTorch,
  kModel,  // this and the next two are parts of torch
  kDataLoader,
  kDistributed,
};

struct Position {
  wire::Line line;
  Owner innermost;  // of the frames outside the standard library
  bool holds_gil;
  bool may_be_in_operator = true;
  bool is_loading = false;  // in a DataLoader, or in a dataset that one has called
};

// One thread at a time may use it.
class Stacks {
 public:
  Stacks() = default;
  virtual ~Stacks() = default;
  Stacks(const Stacks&) = delete;
  Stacks(Stacks&&) = delete;
  Stacks& operator=(const Stacks&) = delete;
  Stacks& operator=(Stacks&&) = delete;

  // Nothing if the thread has no line, has ended, or changed its frames just as they were read.
  virtual std::optional<Position> position_of(ThreadId thread) = 0;
};

}  // namespace torch_nvtx
