// The backward passes that a thread works on. Each opens the gradient ranges of its running node.
//
// Only the thread that opened a range can close it, so a thread must learn that it has run its last
// node. If it runs all nodes of a pass, the end of the pass tells it, and a hook on each node does
// the rest. Otherwise it needs the engine's event around each node, which costs much more.
#pragma once

#include <cstddef>

#include "autograd/compat.h"

namespace torch_nvtx {

// From a node's hook. Its ranges stay open until the next node, or until `end_pass`.
void begin_node(Node& node);
void end_pass(int id);

// From the events around a node. Both act on the engine's current node and may nest: its ranges are
// open from the first hold to the last release. Release only if the hold has returned true.
[[nodiscard]] bool hold_node();
void release_node();

// Closes what failed passes have left open. Not for use while a node runs.
void end_idle_passes();

// Lives while this thread waits for a pass that it has started. If a node did that, its ranges are
// open again afterwards.
class StartedPass {
 public:
  StartedPass();
  ~StartedPass();
  StartedPass(const StartedPass&) = delete;
  StartedPass(StartedPass&&) = delete;
  StartedPass& operator=(const StartedPass&) = delete;
  StartedPass& operator=(StartedPass&&) = delete;

 private:
  std::size_t outer_passes_;
};

}  // namespace torch_nvtx
