// The backward passes that a thread works on. Each opens the gradient ranges of its running node.
//
// Only the thread that opened a range can close it, and nothing tells a thread that it has run its
// last node. So between nodes, it keeps ranges open only while it is sure to run another.
#pragma once

#include <vector>

#include "autograd/compat.h"

namespace torch_nvtx {

struct Pass;

// Lives while a node runs on this thread. Holds may nest: the node's ranges are open from the first
// to the end of the last.
class NodeHold {
 public:
  NodeHold();  // of the engine's current node, if there is one
  NodeHold(Node& node, int pass_id);
  ~NodeHold();
  NodeHold(const NodeHold&) = delete;
  NodeHold(NodeHold&&) = delete;
  NodeHold& operator=(const NodeHold&) = delete;
  NodeHold& operator=(NodeHold&&) = delete;

 private:
  std::vector<Pass>* stack_ = nullptr;  // null if the node gets no ranges
};

// Closes what failed passes have left open. Not for use while a node runs.
void end_idle_passes();

}  // namespace torch_nvtx
