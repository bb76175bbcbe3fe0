// The engine's event around each node, its hooks and the summing of its outputs.
#pragma once

#include <ATen/record_function.h>

namespace torch_nvtx {

// While any of these lives, each such event holds its node. Every operator then reports too, which
// makes it a little slower.
class NodeEvents {
 public:
  NodeEvents();
  ~NodeEvents();
  NodeEvents(const NodeEvents&) = delete;
  NodeEvents(NodeEvents&&) = delete;
  NodeEvents& operator=(const NodeEvents&) = delete;
  NodeEvents& operator=(NodeEvents&&) = delete;
};

bool is_node_evaluation(const at::RecordFunction& event);

}  // namespace torch_nvtx
