#pragma once

#include <pybind11/pybind11.h>

#include <cstddef>
#include <vector>

#include "report/timeline.h"

namespace torch_nvtx::report {

inline constexpr std::size_t kTopKernels = 10;

// Matches one rank's processes. torch_nvtx/report/_match.pyi describes the result.
pybind11::dict match_rank(const Timeline& timeline, const std::vector<Index>& processes,
                          bool operators, bool whole);

}  // namespace torch_nvtx::report
