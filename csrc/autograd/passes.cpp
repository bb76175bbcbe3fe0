#include "autograd/passes.h"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/engine.h>

#include <exception>
#include <memory>
#include <thread>
#include <vector>

#include "autograd/backward.h"
#include "autograd/core.h"
#include "autograd/node_events.h"
#include "autograd/node_hook.h"
#include "nvtx/per_thread.h"

namespace torch_nvtx {
namespace {

// A backward pass as one thread sees it.
struct Pass {
  int id = 0;
  bool is_partial = false;
  bool has_events = false;  // else its hooks open its ranges, and `end_pass` closes them
  const Node* node = nullptr;
  int holds = 0;
  // With events: the nodes that this thread is sure to run. Ranges stay open while there are any.
  ska::flat_hash_set<const Node*> upcoming;
};

// Innermost last. There are several when a node runs a backward pass of its own.
using Passes = std::vector<Pass>;

Passes& passes() { return per_thread<Passes>(); }

bool top_is(const Passes& stack, int id) { return !stack.empty() && stack.back().id == id; }

bool top_is_idle(const Passes& stack) { return !stack.empty() && stack.back().holds == 0; }

void pop_pass(Passes& stack) {
  stack.pop_back();
  core->end_pass();
}

// The events keep coming even if the session stops. The engine destroys its final callbacks whether
// it ran them or failed, which closes the ranges after an error between nodes. If another thread is
// the last to hold the pass, they close when this one next runs a node or enters a range.
void listen_until_pass_ends(int id) {
  const auto clean_up = [id, thread = std::this_thread::get_id()](const NodeEvents* events) {
    delete events;
    if (thread == std::this_thread::get_id()) {
      end_pass(id);
    }
  };
  torch::autograd::Engine::get_default_engine().queue_callback(
      [events = std::shared_ptr<NodeEvents>(new NodeEvents, clean_up)] {});
}

// Puts the node's pass on top and opens the node's ranges. Null if the engine visits the node just
// to collect its gradient, which is not its layer's backward.
Pass* enter_node(Passes& stack, int id, Node& node, bool is_event) {
  const bool is_partial = top_is(stack, id) ? stack.back().is_partial : pass_is_partial();
  if (is_partial && !partial_pass_runs(&node) && !has_programs_hooks(node)) {
    return nullptr;
  }
  // A device thread serves every pass in the process, and the one before may have failed.
  while (top_is_idle(stack) && stack.back().id != id) {
    pop_pass(stack);
  }
  if (!top_is_idle(stack)) {
    stack.push_back({id, is_partial, is_event, nullptr, 0, {}});
    core->begin_pass();
    if (is_event) {
      listen_until_pass_ends(id);
    }
  }
  stack.back().node = &node;
  if (has_sequence_number(node)) {
    core->begin_node(node.thread_id(), node.sequence_nr());
  }
  return &stack.back();
}

bool is_held(const Passes& stack, int id, const Node& node) {
  return top_is(stack, id) && stack.back().holds > 0 && stack.back().node == &node;
}

void note_successors(Pass& pass, Node& node) {
  if (!pass.has_events) {
    return;
  }
  const int queue = queue_of(node);
  for (const auto& edge : node.next_edges()) {
    Node* next = edge.function.get();
    if (next != nullptr && (!pass.is_partial || partial_pass_runs(next)) &&
        queue_of(*next) == queue) {
      pass.upcoming.insert(next);
    }
  }
}

}  // namespace

void begin_node(Node& node) {
  Passes& stack = passes();
  const int id = torch::autograd::get_current_graph_task_id();
  // A graph that is kept has its hooks after the session too.
  if (top_is(stack, id) ? !is_held(stack, id, node) : follows_this_pass()) {
    enter_node(stack, id, node, false);
  }
}

void end_pass(int id) {
  if (Passes& stack = passes(); top_is(stack, id) && top_is_idle(stack)) {
    pop_pass(stack);
  }
}

bool hold_node() {
  Node* node = current_node();
  if (node == nullptr) {
    return false;
  }
  Passes& stack = passes();
  const int id = torch::autograd::get_current_graph_task_id();
  Pass* pass = is_held(stack, id, *node) ? &stack.back() : enter_node(stack, id, *node, true);
  if (pass == nullptr) {
    return false;
  }
  if (++pass->holds == 1) {
    for (Pass& each : stack) {
      each.upcoming.erase(node);  // an inner pass that waits also runs an outer one's nodes
    }
    note_successors(*pass, *node);
  }
  return true;
}

void release_node() {
  Passes& stack = passes();
  end_idle_passes();
  Pass& pass = stack.back();
  const bool may_be_last = pass.has_events && pass.upcoming.empty();
  if (--pass.holds == 0 && (may_be_last || std::uncaught_exceptions() > 0)) {
    pop_pass(stack);
  }
}

void end_idle_passes() {
  for (Passes& stack = passes(); top_is_idle(stack);) {
    pop_pass(stack);
  }
}

StartedPass::StartedPass() : outer_passes_(current_node() != nullptr ? passes().size() : 0) {
  if (outer_passes_ > 0) {
    ++passes().back().holds;
  }
}

StartedPass::~StartedPass() {
  end_idle_passes();
  if (outer_passes_ > 0) {
    --passes()[outer_passes_ - 1].holds;
  }
}

}  // namespace torch_nvtx
