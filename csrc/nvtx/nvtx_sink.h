#pragma once

#include "nvtx/sink.h"

namespace torch_nvtx {

// Whether NVTX_DISABLE is set.
bool nvtx_is_disabled();

// Null if NVTX is disabled, or if no tool was attached when the process started.
Sink* nvtx_sink();

}  // namespace torch_nvtx
