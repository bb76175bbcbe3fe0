// Follows the autograd engine, so that each node runs inside the gradient ranges of its owner.
#pragma once

namespace torch_nvtx {

// Between these two calls, paired forward ranges get their gradient ranges. One thread at a time
// may make them, at any moment: a backward pass that is under way still closes what it opened.
void start_following_autograd();
void stop_following_autograd();

// Whether the pass that this thread is running is to get gradient ranges.
bool follows_this_pass();

// Has gradient ranges open before the engine's event around a node, and close after it, so that
// they nest in a trace that shows those events. It makes every operator a little slower.
void surround_whole_nodes(bool is_wanted);

}  // namespace torch_nvtx
