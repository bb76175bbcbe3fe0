// The seam between the torch-free core and libraries that are built later, against torch.
//
// Each shared library gets its own thread-locals and its own copy of NVTX, so the core alone owns
// domains, ids and range stacks, and hands out this table of C functions.
#pragma once

#include <torch_nvtx/range.h>

#include <cstddef>
#include <cstdint>

#include "wire/wire.h"

// Raised whenever a struct below changes.
inline constexpr std::uint32_t kTorchNvtxApiVersion = 8;

extern "C" {

// What autograd is doing on the calling thread.
enum class TorchNvtxActivity : std::uint8_t {
  kIdle,
  kInNode,
  kInNodeWithGrad,
};

// How torch knows a thread.
struct TorchNvtxThread {
  std::uint64_t number;  // which the autograd nodes that it makes carry
  // A word of the thread's own, in which one of these bits is set while it runs an operator.
  const std::uint64_t* operator_sign;
  std::uint64_t operator_bits;
};

// What the core asks of autograd. The functions answer for the calling thread.
struct TorchNvtxAutograd {
  TorchNvtxActivity (*activity)();
  std::uint64_t (*next_sequence_number)();
  TorchNvtxThread (*thread)();
  void (*mark_tensor)(void* at_tensor, bool is_start);  // for the public header's start() and end()
};

// Makes annotations in the program's own torch.profiler.
struct TorchNvtxProfiler {
  void* (*begin)(const char* name, std::int64_t number);  // null if nothing is recorded
  void (*end)(void* begun);
};

struct TorchNvtxAnnotation {
  void* begun;        // null if nothing is recorded
  std::uint64_t run;  // of the profiler or log that saw it begin
};

struct TorchNvtxApi {
  std::uint32_t version;
  // Paired ranges go into the call table until this is given null.
  void (*follow)(const TorchNvtxAutograd* autograd);
  // Around this thread's part in a backward pass, and before each of its nodes in that.
  void (*begin_pass)();
  void (*end_pass)();
  void (*begin_node)(std::uint64_t thread, std::uint64_t sequence);
  TorchNvtxToken (*open_text)(torch_nvtx::wire::Meaning meaning, const char* text,
                              std::size_t size);
  void (*close)(TorchNvtxToken token);
  void (*mark_text)(torch_nvtx::wire::Meaning meaning, const char* text);
  // Counts an event that passes through no sink. False if nothing is being recorded.
  bool (*admit)(std::size_t text_bytes);
  void (*start_annotating)(const TorchNvtxProfiler* profiler);
  TorchNvtxAnnotation (*begin_annotation)(const char* name);  // of the program's
  void (*end_annotation)(TorchNvtxAnnotation annotation);
  void (*note_collective)();  // as one begins
  void (*note_allocation)();  // marks the line that made the one which was just marked
  // Marks the caller's line as "W LINE", if lines are being recorded and it has one.
  bool (*begin_line)(bool is_in_backward);
};
}
