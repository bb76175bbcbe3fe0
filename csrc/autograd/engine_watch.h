// Tells of every backward pass as it starts, be that from Python, from C++ or inside another pass.
#pragma once

#include <torch/csrc/autograd/graph_task.h>

#include <memory>

#include "autograd/compat.h"

namespace torch_nvtx {

// Called on the thread that starts a pass, once the engine has planned it and before any node runs.
// The result is kept until the engine returns to that thread.
using PassWatcher = std::shared_ptr<void> (*)(torch::autograd::GraphTask& task, Node& root);

// Call it once. The watcher stays for the life of the process and of its forks, since another
// thread may be inside it at any time. False if the system does not allow it.
bool watch_engine(PassWatcher watcher);

}  // namespace torch_nvtx
