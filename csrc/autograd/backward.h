// Follows the autograd engine, so that each node runs inside the gradient ranges of its owner.
#pragma once

#include <ATen/record_function.h>

namespace torch_nvtx {

// Between these two calls, paired forward ranges get their gradient ranges. One thread at a time
// may make them, at any moment: a backward pass that is under way still closes what it opened.
void start_following_autograd();
void stop_following_autograd();

// Has gradient ranges open before the engine's event around a node, and close after it, so that
// they nest in a trace that shows those events. It makes every operator a little slower.
void surround_whole_nodes(bool is_wanted);

// Both act on the engine's current node and may nest: its ranges are open from the first hold to
// the last release. Outside a backward pass they do nothing.
void hold_node();
void release_node();

// Whether this is the event that the engine records around a node, its hooks and the summing of
// its outputs.
bool is_node_evaluation(const at::RecordFunction& event);

}  // namespace torch_nvtx
