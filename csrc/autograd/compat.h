// Everything that torch_nvtx asks of the autograd engine, whose types change between releases.
#pragma once

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <cstdint>
#include <limits>

namespace torch_nvtx {

using torch::autograd::Node;

// The engine keeps the node alive while it is current. It returns a shared_ptr in torch 2.10 and
// an intrusive_ptr in 2.13.
inline Node* current_node() { return torch::autograd::get_current_node().get(); }

// AccumulateGrad has none.
inline bool has_sequence_number(const Node& node) {
  return node.sequence_nr() != std::numeric_limits<std::uint64_t>::max();
}

// Whether the engine runs code of the user's before or after the node itself.
inline bool has_hooks(Node& node) {
  return !node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty() ||
         !node.pre_hooks().empty() || !node.post_hooks().empty();
}

// Nodes of one pass run on one thread if this is equal; see Engine::ready_queue.
inline int queue_of(Node& node) {
  const at::Device device = node.device();
  const bool on_caller = device.is_cpu() || device.is_meta() || device.is_lazy() ||
                         !c10::AutogradState::get_tls_state().get_multithreading_enabled();
  return on_caller ? -1 : device.index();
}

// torch.autograd.grad and backward(inputs=...) run only a part of the graph.
inline bool pass_is_partial() {
  const auto* plan = torch::autograd::get_current_graph_task_exec_info();
  return plan != nullptr && !plan->empty();
}

inline bool partial_pass_runs(Node* node) {
  const auto* plan = torch::autograd::get_current_graph_task_exec_info();
  const auto found = plan->find(node);
  return found != plan->end() && found->second.needed_;
}

}  // namespace torch_nvtx
