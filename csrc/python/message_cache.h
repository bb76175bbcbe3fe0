#pragma once

#include <pybind11/pybind11.h>

namespace torch_nvtx {

// A callable that stands in for `function`, and caches its result for calls whose only argument is
// a string. A cached call runs no Python frame, which makes `with range("x")` 15 times as fast.
// Dynamo looks for __call__ in the callable's type, and traces the one in `members`.
pybind11::object cache_by_message(const pybind11::object& function, const pybind11::dict& members);

}  // namespace torch_nvtx
