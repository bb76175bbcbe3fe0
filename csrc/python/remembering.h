#pragma once

#include <pybind11/pybind11.h>

namespace torch_nvtx {

// Stands in for `function`, and remembers what that returned for a lone string. Python calls it in
// C. Dynamo looks for __call__ in its type, and traces the one in `members`.
pybind11::object remembering(const pybind11::object& function, const pybind11::dict& members);

}  // namespace torch_nvtx
