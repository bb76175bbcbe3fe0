#include "autograd/markers.h"

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cctype>
#include <string>
#include <string_view>

#include "autograd/compat.h"

namespace torch_nvtx {

using torch::autograd::AutogradContext;
using torch::autograd::CppNode;
using torch::autograd::CreationMeta;
using torch::autograd::variable_list;

// There is one node per tensor. A node with several would tie unrelated branches of the graph
// together, and run the ones that the loss does not use.
template <typename Self>
struct Marker : torch::autograd::Function<Self> {  // NOLINT(bugprone-crtp-*): never constructed
  static constexpr bool is_traceable = true;  // or compiled autograd would break its graph here

  static at::Tensor forward(AutogradContext* context, const at::Tensor& tensor) {
    context->set_materialize_grads(false);
    return tensor.tensor_data();  // runs no operator
  }

  // The node's sequence number ties it to the call that was open when it was made: the region for
  // an end marker, the region's parent for a start marker.
  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    return gradients;
  }
};

// Named, and outside the anonymous namespace, because users see the name in grad_fn.
struct NvtxStart : Marker<NvtxStart> {};
struct NvtxEnd : Marker<NvtxEnd> {};

namespace {

// Transforms that reject a C++ Function, and tracers and subclasses that would record it.
bool is_intercepted(const at::Tensor& tensor) {
  const auto keys = tensor.key_set() | c10::impl::tls_local_dispatch_key_set().included_;
  return keys.has(c10::DispatchKey::Python) || keys.has(c10::DispatchKey::PreDispatch) ||
         keys.has(c10::DispatchKey::Tracer) || keys.has(c10::DispatchKey::Functionalize) ||
         keys.has(c10::DispatchKey::FuncTorchDynamicLayerFrontMode) ||
         keys.has(c10::DispatchKey::FuncTorchGradWrapper) || keys.has(c10::DispatchKey::Batched);
}

// Such as an output of unbind(). Asking for its grad_fn may raise.
bool is_restricted_view(const at::Tensor& tensor) {
  const auto* view = torch::autograd::impl::get_view_autograd_meta(tensor);
  return view != nullptr && view->has_bw_view() &&
         view->get_creation_meta() != CreationMeta::DEFAULT;
}

bool is_marker(const Node* node) {
  return dynamic_cast<const CppNode<NvtxStart>*>(node) != nullptr ||
         dynamic_cast<const CppNode<NvtxEnd>*>(node) != nullptr;
}

// A node that saves its own result, as exp's does, uses it again in double backward. No interface
// tells whether one does, so these are the common operators whose derivatives are known not to.
bool saves_no_result(const Node& node) {
  constexpr std::string_view kKnown =
      " Add Addmm Bmm Cat Clone Convolution Cos CudnnBatchNorm Div Embedding Gelu Mean Mm Mul"
      " NativeBatchNorm NativeLayerNorm Neg Permute Silu Sin Stack Sub Sum ToCopy Transpose"
      " UnsafeView View ";
  const std::string name = node.name();
  const std::size_t suffix = name.find("Backward");
  // The digit tells torch's own nodes from a user's Function of the same name.
  return suffix != std::string::npos &&
         std::isdigit(static_cast<unsigned char>(name.back())) != 0 &&
         kKnown.find(' ' + name.substr(0, suffix) + ' ') != std::string_view::npos;
}

// The marker becomes the tensor's own grad_fn. Hooks and autograd.grad() then get the gradient that
// passes it, which is the whole gradient only if nothing has used the tensor yet.
bool is_unused(const at::Tensor& tensor) {
  const auto& node = tensor.grad_fn();
  // Another thread's tensor may be in use at this moment.
  if (!node || node.use_count() != 1 || has_hooks(*node) ||
      node->thread_id() != at::RecordFunction::currentThreadId()) {
    return false;
  }
  // A tensor that is kept must not collect markers.
  return is_marker(node.get()) ? !is_marker(node->next_edge(0).function.get())
                               : saves_no_result(*node);
}

// Assigning to .data changes a tensor and not the gradient that its node expects.
bool has_its_own_data(const at::Tensor& tensor) {
  const auto& expected = tensor.grad_fn()->input_metadata(tensor.output_nr());
  return expected.is_same_shape(tensor) && expected.dtype() == tensor.dtype() &&
         expected.device() == tensor.device();
}

bool can_mark(const at::Tensor& tensor) {
  return c10::GradMode::is_enabled() && !c10::InferenceMode::is_enabled() &&
         tensor.requires_grad() && !is_intercepted(tensor) && !tensor.is_nested() &&
         tensor.layout() == at::kStrided && !is_restricted_view(tensor) &&
         !tensor._fw_grad(0).defined() && is_unused(tensor) && has_its_own_data(tensor);
}

// Handing out the Function's result would be wrong. As a view, it loses its hooks when it is
// changed in place. As anything else, it misses such changes of the original.
template <typename Function>
void mark_with(const at::Tensor& tensor) {
  if (can_mark(tensor)) {
    const at::Tensor marked = Function::apply(tensor);
    torch::autograd::impl::set_gradient_edge(tensor, {marked.grad_fn(), 0});
  }
}

}  // namespace

void mark_start(const at::Tensor& tensor) { mark_with<NvtxStart>(tensor); }

void mark_end(const at::Tensor& tensor) { mark_with<NvtxEnd>(tensor); }

}  // namespace torch_nvtx
