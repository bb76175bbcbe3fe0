#pragma once

#include <torch_nvtx/range.h>

namespace torch_nvtx {

// What torch_nvtx_api_v1() returns to users' C++: null while nothing is recorded.
const TorchNvtxApiV1* public_api();

}  // namespace torch_nvtx
