// A range per operator, labelled as torch.autograd.profiler.emit_nvtx labels it.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

namespace torch_nvtx {

// On one thread, like PyTorch's, it also covers the backward passes that this thread starts.
// It stays clear of the profiler's own state, so it runs beside torch.profiler.
std::uint64_t start_operator_ranges(bool record_shapes, bool on_all_threads);
void stop_operator_ranges(std::uint64_t handle);

// "sizes = [[2, 8], []]", with `unknown` for a tensor whose sizes are not plain numbers.
std::string describe_sizes(const std::vector<at::Tensor>& tensors, const char* unknown);

}  // namespace torch_nvtx
