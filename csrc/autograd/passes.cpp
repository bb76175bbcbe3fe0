#include "autograd/passes.h"

#include <torch/csrc/autograd/engine.h>

#include <atomic>
#include <exception>
#include <memory>
#include <thread>

#include "autograd/backward.h"
#include "autograd/core.h"
#include "autograd/node_events.h"
#include "autograd/node_set.h"
#include "nvtx/hot_path.h"
#include "nvtx/per_thread.h"

namespace torch_nvtx {

// A backward pass as one thread sees it.
struct Pass {
  int id = 0;
  bool is_partial = false;
  const Node* node = nullptr;
  int holds = 0;
  NodeSet upcoming;  // the nodes that this thread is sure to run
};

namespace {

// Innermost last. There are several when a node runs a backward pass of its own.
using Passes = std::vector<Pass>;

// Those of all threads. While there are none, no thread needs to look up its own.
std::atomic<int> open_passes{0};

Passes& passes() { return per_thread<Passes>(); }

bool top_is(const Passes& stack, int id) { return !stack.empty() && stack.back().id == id; }

bool top_is_idle(const Passes& stack) { return !stack.empty() && stack.back().holds == 0; }

TORCH_NVTX_SIDE_PATH void pop_pass(Passes& stack) {
  stack.pop_back();
  --open_passes;
  core->end_pass();
}

void pop_idle_passes(Passes& stack) {
  while (top_is_idle(stack)) {
    pop_pass(stack);
  }
}

// The pass must close its ranges even if the session stops. The engine destroys its final callbacks
// whether it ran them or failed, which closes the ranges after an error between nodes. If another
// thread is the last to hold the pass, they close when this one next runs a node or enters a range.
void follow_until_pass_ends(int id) {
  const auto clean_up = [id, thread = std::this_thread::get_id()](const NodeEvents* events) {
    delete events;
    if (thread == std::this_thread::get_id() && top_is(passes(), id) && top_is_idle(passes())) {
      pop_pass(passes());
    }
  };
  auto* events = new NodeEvents(NodeEvents::Purpose::kStandIn);
  torch::autograd::Engine::get_default_engine().queue_callback(
      [kept = std::shared_ptr<NodeEvents>(events, clean_up)] {});
}

// The engine visits some nodes just to collect their gradient, which is not their layer's backward.
TORCH_NVTX_SIDE_PATH bool is_only_visited(Node& node) {
  return pass_is_partial() && !partial_pass_runs(&node) && !has_hooks(node);
}

// False if the pass is to get no ranges.
TORCH_NVTX_SIDE_PATH bool bring_to_top(Passes& stack, int id) {
  // A device thread serves every pass in the process, and the one before may have failed.
  while (top_is_idle(stack) && stack.back().id != id) {
    pop_pass(stack);
  }
  if (top_is_idle(stack)) {
    return true;
  }
  if (!follows_this_pass()) {
    return false;
  }
  stack.push_back({id, pass_is_partial(), nullptr, 0, {}});
  ++open_passes;
  core->begin_pass();
  follow_until_pass_ends(id);
  return true;
}

void note_successors(Pass& pass, Node& node) {
  const int queue = queue_of(node);
  for (const auto& edge : node.next_edges()) {
    Node* next = edge.function.get();
    if (next != nullptr && (!pass.is_partial || partial_pass_runs(next)) &&
        queue_of(*next) == queue) {
      pass.upcoming.insert(next);
    }
  }
}

// Returns this thread's stack, or null if the node gets no ranges.
TORCH_NVTX_HOT_PATH Passes* hold(Node& node, int id) {
  if (open_passes.load(std::memory_order_relaxed) == 0 && !follows_this_pass()) {
    return nullptr;
  }
  Passes& stack = passes();
  const bool is_on_top = top_is(stack, id);
  if (is_on_top && stack.back().holds > 0 && stack.back().node == &node) {
    ++stack.back().holds;
    return &stack;
  }
  if ((!is_on_top || stack.back().is_partial) && is_only_visited(node)) {
    return nullptr;
  }
  for (Pass& each : stack) {
    each.upcoming.erase(&node);  // an inner pass that waits also runs an outer one's nodes
  }
  if (!(is_on_top && top_is_idle(stack)) && !bring_to_top(stack, id)) {
    return nullptr;
  }
  Pass& pass = stack.back();
  pass.node = &node;
  pass.holds = 1;
  note_successors(pass, node);
  if (has_sequence_number(node)) {
    core->begin_node(node.thread_id(), node.sequence_nr());
  }
  return &stack;
}

}  // namespace

NodeHold::NodeHold() {
  if (Node* node = current_node()) {
    stack_ = hold(*node, torch::autograd::get_current_graph_task_id());
  }
}

[[gnu::hot]] NodeHold::NodeHold(Node& node, int pass_id) : stack_(hold(node, pass_id)) {}

[[gnu::hot]] NodeHold::~NodeHold() {
  if (stack_ == nullptr) {
    return;
  }
  pop_idle_passes(*stack_);
  Pass& pass = stack_->back();
  if (--pass.holds == 0 && (pass.upcoming.empty() || std::uncaught_exceptions() > 0)) {
    pop_pass(*stack_);
  }
}

void end_idle_passes() {
  if (open_passes.load(std::memory_order_relaxed) > 0) {
    pop_idle_passes(passes());
  }
}

}  // namespace torch_nvtx
