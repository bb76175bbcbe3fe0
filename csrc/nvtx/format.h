// The numbers and names by which a report understands a profile. Stored profiles depend on them.
#pragma once

#include <cstdint>

namespace torch_nvtx::format {

inline constexpr const char* kForwardDomain = "Forward";
inline constexpr const char* kRecomputeDomain = "Recompute";
inline constexpr const char* kGradientDomain = "Gradient";
inline constexpr const char* kFusedDomain = "Fused";
// With --flops, a range for each operator: "NAME ARGUMENT;ARGUMENT". A tensor is "float[2,8]", and
// `?` stands for sizes that are not plain numbers. A mark has a count of bytes, or `?`.
inline constexpr const char* kOperatorDomain = "Operators";
// With --memory, marks: "DEVICE ADDRESS BYTES TOTAL" for an allocation or, below 0, a free;
// "oom DEVICE BYTES TOTAL"; and "holds DEVICE HOLDER ADDRESS BYTES ADDRESS BYTES ...".
// The CPU is device -1, and a holder is 0 for parameters, 1 for gradients and 2 for optimizer
// state.
inline constexpr const char* kMemoryDomain = "Memory";
inline constexpr const char* kLoopDomain = "torch_nvtx";

// Ranges in kLoopDomain. Any other there that has a payload is a step.
inline constexpr const char* kCaptureRange = "capture";
inline constexpr const char* kRecordingRange = "recording";
inline constexpr const char* kOwnWaitRange = "window wait";
inline constexpr const char* kEpochRange = "epoch";
inline constexpr const char* kStepRange = "step";
inline constexpr const char* kDataRange = "data";
inline constexpr const char* kBackwardRange = "backward";
inline constexpr const char* kCommunicationRange = "communication";

// Marks in kLoopDomain. torch_nvtx/_steps/verdicts.py says what each means.
inline constexpr const char* kCaptureEndMark = "capture end";
inline constexpr const char* kIncompleteMark = "incomplete";
inline constexpr const char* kInterruptedMark = "interrupted";
inline constexpr const char* kCompiledMark = "compiled";
inline constexpr const char* kNoStepMark = "no step";
inline constexpr const char* kJoinsMark = "joins";
inline constexpr const char* kDryRunOverMark = "dry run over";
inline constexpr const char* kKindMark = "kind ";

// The fact with which a torch.profiler trace says that torch_nvtx recorded it, and in which
// process.
inline constexpr const char* kRecordingFact = "recorded in ";

// These tell the phases apart, whatever domains and messages the user chose.
inline constexpr std::uint32_t kForwardCategory = 0x7FFF0001;
inline constexpr std::uint32_t kBackwardCategory = 0x7FFF0002;

// A range with a category of the user's cannot carry kForwardCategory, so the size of its id is
// what tells that the payload is an id.
inline constexpr std::uint64_t kCategorisedIdBase = 1'000'000'000'000;

}  // namespace torch_nvtx::format
