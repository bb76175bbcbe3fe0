#include "autograd/backward.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <atomic>
#include <utility>

#include "autograd/compat.h"
#include "autograd/core.h"
#include "autograd/engine_watch.h"
#include "autograd/markers.h"
#include "autograd/node_events.h"
#include "autograd/passes.h"

namespace torch_nvtx {
namespace {

std::atomic<bool> is_following{false};

// The session's own. Not freed at exit, when torch's list of callbacks may be gone.
const NodeEvents* stand_in_events = nullptr;
const NodeEvents* nesting_events = nullptr;

[[gnu::hot]] TorchNvtxActivity activity() {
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

void keep_events(const NodeEvents*& events, NodeEvents::Purpose purpose, bool is_wanted) {
  delete std::exchange(events, is_wanted ? new NodeEvents(purpose) : nullptr);
}

}  // namespace

void start_following_autograd() {
  static const TorchNvtxAutograd autograd{activity, at::sequence_number::peek, describe_thread,
                                          mark_tensor};
  [[maybe_unused]] static const bool is_done = (watch_engine(), true);
  keep_events(stand_in_events, NodeEvents::Purpose::kStandIn, true);
  is_following = true;
  core->follow(&autograd);
}

void stop_following_autograd() {
  core->follow(nullptr);
  is_following = false;
  keep_events(stand_in_events, NodeEvents::Purpose::kStandIn, false);
}

// A thread that has turned torch's observers off does not want this one either.
bool follows_this_pass() {
  return is_following && at::get_record_function_tls_().tls_record_function_enabled_;
}

void surround_whole_nodes(bool is_wanted) {
  keep_events(nesting_events, NodeEvents::Purpose::kNesting, is_wanted);
}

}  // namespace torch_nvtx
