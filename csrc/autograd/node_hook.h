// The hook that opens a node's gradient ranges. It holds no tensor, and lives as long as its node.
#pragma once

#include "autograd/compat.h"

namespace torch_nvtx {

// Does nothing if the node has it already. Otherwise no thread may be running the node.
void add_node_hook(Node& node);
bool has_node_hook(Node& node);

// Whether the engine runs code of the user's before or after the node itself.
bool has_programs_hooks(Node& node);

}  // namespace torch_nvtx
