// Joins the core and the torch-bound part, in a library for programs with no Python.
#include "autograd/backward.h"
#include "autograd/core.h"
#include "nvtx/nvtx_sink.h"
#include "nvtx/public_api.h"
#include "nvtx/ranges.h"

// Such a program has one session, from its first range to its end.
const TorchNvtxApiV1* torch_nvtx_api_v1() {
  static const TorchNvtxApiV1* const table = [] {
    if (torch_nvtx::Sink* sink = torch_nvtx::nvtx_sink()) {
      torch_nvtx::current_sink = sink;
      torch_nvtx::core = &torch_nvtx::api();
      torch_nvtx::start_following_autograd();
    }
    return torch_nvtx::public_api();
  }();
  return table;
}
