#pragma once

#include "nvtx/sink.h"

namespace torch_nvtx {

// Sends events to torch.profiler, through the torch-bound part. Until that has called
// `connect_profiler`, it drops them.
Sink* profiler_sink();
void connect_profiler(const TorchNvtxProfiler* profiler);

}  // namespace torch_nvtx
