#include "autograd/node_hook.h"

#include <algorithm>
#include <memory>

#include "autograd/passes.h"

namespace torch_nvtx {
namespace {

// A hook after the node would make the engine keep the node's inputs for longer.
class NodeHook final : public torch::autograd::FunctionPreHook {
 public:
  explicit NodeHook(Node& node) : node_(&node) {}

  torch::autograd::variable_list operator()(
      const torch::autograd::variable_list& gradients) override {
    begin_node(*node_);
    return gradients;
  }

  // Compiled autograd refuses a hook without this. It leaves one out that adds nothing here.
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& /*args*/) const override {}

 private:
  Node* node_;
};

}  // namespace

// The hooks on a node's tensors run before all its others, and ours is the first of them.
bool has_node_hook(Node& node) {
  const auto& hooks = node.tensor_pre_hooks();
  return !hooks.empty() && dynamic_cast<const NodeHook*>(hooks.front().get()) != nullptr;
}

// AccumulateGrad gets none: it stays in whatever is open, and its hooks are its parameter's.
void add_node_hook(Node& node) {
  if (has_sequence_number(node) && !has_node_hook(node)) {
    auto& hooks = node.tensor_pre_hooks();
    // A program's hook may add another while the engine goes through this vector. That works only
    // if there is room, so ours must not use any up.
    constexpr std::size_t kLeastRoom = 8;
    hooks.reserve(std::max(hooks.capacity(), kLeastRoom) + 1);
    hooks.insert(hooks.begin(), std::make_unique<NodeHook>(node));
  }
}

bool has_programs_hooks(Node& node) {
  return node.tensor_pre_hooks().size() > (has_node_hook(node) ? 1 : 0) ||
         !node.retains_grad_hooks().empty() || !node.pre_hooks().empty() ||
         !node.post_hooks().empty();
}

}  // namespace torch_nvtx
