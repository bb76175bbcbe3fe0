// Gives Python a rank's graph of dependencies, and the replay of a job.
#pragma once

#include <pybind11/pybind11.h>

namespace torch_nvtx::report {

void bind_replay(pybind11::module_& module);

}  // namespace torch_nvtx::report
