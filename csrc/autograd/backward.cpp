#include "autograd/backward.h"

#include <ATen/SequenceNumber.h>
#include <ATen/core/ivalue.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "autograd/compat.h"
#include "autograd/core.h"
#include "autograd/engine_watch.h"
#include "autograd/markers.h"
#include "autograd/node_events.h"
#include "autograd/node_hook.h"
#include "autograd/passes.h"
#include "nvtx/fork_safe_mutex.h"

namespace torch_nvtx {
namespace {

using torch::autograd::GraphTask;

std::atomic<bool> is_following{false};
std::atomic<int> running_passes{0};

// The session's own. Not freed at exit, when torch's list of callbacks may be gone.
const NodeEvents* events_in_place_of_hooks = nullptr;
const NodeEvents* events_for_nesting = nullptr;

bool is_visited(const GraphTask& task, Node* node) {
  const auto found = task.exec_info_.find(node);
  return task.exec_info_.empty() ||
         (found != task.exec_info_.end() && found->second.should_execute());
}

// Stops at the first node that another thread would run than the root's, and then returns false.
bool add_hooks_on_one_thread(const GraphTask& task, Node& root) {
  const int queue = queue_of(root);
  add_node_hook(root);
  return std::all_of(task.nodes_in_graph_.begin(), task.nodes_in_graph_.end(), [&](Node* node) {
    if (!is_visited(task, node)) {
      return true;
    }
    add_node_hook(*node);
    return queue_of(*node) == queue;
  });
}

// Passes may share nodes, and adding a hook to a node that is running would be a race. So hooks are
// added only while every running pass has all of its own.
std::atomic<int> passes_without_hooks{0};

std::shared_ptr<void> count_pass_without_hooks() {
  ++passes_without_hooks;
  return {nullptr, [](void*) { --passes_without_hooks; }};
}

// The pass around this one is not counted if it began before the engine was watched.
bool may_add_hooks() {
  Node* outer = current_node();
  return passes_without_hooks == 0 && (outer == nullptr || has_node_hook(*outer));
}

// Chooses how a pass gets its gradient ranges, and lives until the engine returns.
class WatchedPass {
 public:
  WatchedPass(GraphTask& task, Node& root) {
    ++running_passes;
    const bool is_followed = follows_this_pass();
    std::unique_lock lock(fork_safe_mutex<WatchedPass>());
    const bool has_hooks = is_followed && may_add_hooks() && add_hooks_on_one_thread(task, root);
    counted_ = has_hooks ? nullptr : count_pass_without_hooks();
    lock.unlock();
    if (has_hooks) {
      close_ranges_at_end(task);
    } else if (is_followed) {
      // The pass keeps both, since after an error its other threads may outlast this object.
      task.final_callbacks_.emplace_back(
          [counted = counted_, events = std::make_shared<NodeEvents>()] {});
    }
  }

  ~WatchedPass() { --running_passes; }

  WatchedPass(const WatchedPass&) = delete;
  WatchedPass(WatchedPass&&) = delete;
  WatchedPass& operator=(const WatchedPass&) = delete;
  WatchedPass& operator=(WatchedPass&&) = delete;

 private:
  // Both run on the thread of the last node. The first comes before the program's final callbacks,
  // such as DDP's wait. The second is for a pass that fails, which runs none of those.
  static void close_ranges_at_end(GraphTask& task) {
    const auto id = static_cast<int>(task.id_);
    task.final_callbacks_.emplace_back([id] { end_pass(id); });
    task.future_result_->addCallback([id](c10::ivalue::Future& /*result*/) { end_pass(id); });
  }

  StartedPass started_;
  std::shared_ptr<void> counted_;
};

TorchNvtxActivity activity() {
  if (current_node() != nullptr) {
    return c10::GradMode::is_enabled() ? TorchNvtxActivity::kInNodeWithGrad
                                       : TorchNvtxActivity::kInNode;
  }
  end_idle_passes();
  return TorchNvtxActivity::kIdle;
}

// An operator turns autograd's dispatch key off while it runs.
TorchNvtxThread describe_thread() {
  return {at::RecordFunction::currentThreadId(), &c10::impl::raw_local_dispatch_key_set.excluded_,
          c10::DispatchKeySet(c10::DispatchKey::AutogradFunctionality).raw_repr()};
}

void mark_tensor(void* at_tensor, bool is_start) {
  const auto& tensor = *static_cast<const at::Tensor*>(at_tensor);
  if (tensor.defined()) {
    (is_start ? mark_start : mark_end)(tensor);
  }
}

// If that fails, a pass may be running at any time.
bool watch_passes() {
  const bool is_watching = watch_engine([](GraphTask& task, Node& root) -> std::shared_ptr<void> {
    return std::make_shared<WatchedPass>(task, root);
  });
  running_passes += is_watching ? 0 : 1;
  return is_watching;
}

void keep_events(const NodeEvents*& events, bool is_wanted) {
  delete std::exchange(events, is_wanted ? new NodeEvents : nullptr);
}

}  // namespace

void start_following_autograd() {
  static const TorchNvtxAutograd autograd{&running_passes, activity, at::sequence_number::peek,
                                          describe_thread, mark_tensor};
  static const bool sees_passes_start = watch_passes();
  keep_events(events_in_place_of_hooks, !sees_passes_start);
  is_following = true;
  core->follow(&autograd);
}

void stop_following_autograd() {
  core->follow(nullptr);
  is_following = false;
  keep_events(events_in_place_of_hooks, false);
}

// Distributed autograd starts its passes unseen. A thread that has turned torch's observers off
// would get no events.
bool follows_this_pass() {
  return is_following && running_passes > 0 &&
         at::get_record_function_tls_().tls_record_function_enabled_;
}

void surround_whole_nodes(bool is_wanted) { keep_events(events_for_nesting, is_wanted); }

}  // namespace torch_nvtx
