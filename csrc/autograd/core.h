#pragma once

#include "nvtx/api.h"

namespace torch_nvtx {

// The core's table, set once when this library is imported.
inline const TorchNvtxApi* core = nullptr;

}  // namespace torch_nvtx
