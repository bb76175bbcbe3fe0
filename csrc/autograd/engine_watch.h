// Gets between the autograd engine and each node that it runs, whoever has started the pass.
#pragma once

namespace torch_nvtx {

// From now on the engine holds each node while it runs it, if this build of torch allows that. It
// lasts for the life of the process and of its forks, since another thread may be inside it at any
// time.
void watch_engine();

}  // namespace torch_nvtx
