// The autograd Functions behind start(), end() and trace().
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_nvtx {

// Each makes a marker the tensor's grad_fn. Where that would raise or could be noticed, they do
// nothing, and the call table alone gives the gradient range.

// Call just before the forward range opens: in backward, the marker pops its gradient range.
void mark_start(const at::Tensor& tensor);

// Call just before the forward range closes: in backward, the marker pushes its gradient range.
void mark_end(const at::Tensor& tensor);

}  // namespace torch_nvtx
