#include "autograd/node_events.h"

#include <cstring>
#include <memory>
#include <string_view>

#include "autograd/passes.h"
#include "nvtx/fork_safe_mutex.h"

namespace torch_nvtx {
namespace {

// A context is destroyed after every observer has heard of the event's end. So the gradient ranges
// close after torch.profiler's own event for the node, and lie around it.
struct NodeHold final : at::ObserverContext {
  NodeHold() = default;
  ~NodeHold() override { release_node(); }
  NodeHold(const NodeHold&) = delete;
  NodeHold(NodeHold&&) = delete;
  NodeHold& operator=(const NodeHold&) = delete;
  NodeHold& operator=(NodeHold&&) = delete;
};

std::unique_ptr<at::ObserverContext> hold_if_node(const at::RecordFunction& event) {
  return is_node_evaluation(event) && hold_node() ? std::make_unique<NodeHold>() : nullptr;
}

int listeners = 0;
at::CallbackHandle node_callback = 0;

}  // namespace

NodeEvents::NodeEvents() {
  const std::scoped_lock lock(fork_safe_mutex<NodeEvents>());
  if (listeners++ == 0) {
    node_callback = at::addGlobalCallback(
        at::RecordFunctionCallback(hold_if_node).scopes({at::RecordScope::FUNCTION}));
  }
}

NodeEvents::~NodeEvents() {
  const std::scoped_lock lock(fork_safe_mutex<NodeEvents>());
  if (--listeners == 0) {
    at::removeCallback(node_callback);
  }
}

bool is_node_evaluation(const at::RecordFunction& event) {
  constexpr std::string_view kPrefix = "autograd::engine::evaluate_function: ";
  return std::strncmp(event.name(), kPrefix.data(), kPrefix.size()) == 0;
}

}  // namespace torch_nvtx
