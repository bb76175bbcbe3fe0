// Makes annotations in torch.profiler, as `record_function` does.
#pragma once

#include "nvtx/api.h"

namespace torch_nvtx {

const TorchNvtxProfiler& profiler();

// Call these just after a profiler has started, and just before it stops. An annotation points into
// the memory of the profiler that saw it begin, so it must not end in any other.
void start_annotating();
void stop_annotating();

}  // namespace torch_nvtx
