#pragma once

#include <pybind11/pybind11.h>

namespace torch_nvtx {

// Adds what torch_nvtx._compiler.graphs and Inductor's generated code call.
void bind_graph_calls(pybind11::module_& core);

}  // namespace torch_nvtx
