#include "autograd/node_events.h"

#include <atomic>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "autograd/passes.h"
#include "nvtx/fork_safe_mutex.h"

namespace torch_nvtx {
namespace {

// Only a running node shows whether the watch works: a compiler may have inlined the engine's call.
enum class Watch : std::uint8_t { kUntried, kBypassed, kWorks };

// All but reading `watch` needs the lock.
std::atomic<Watch> watch{Watch::kUntried};
int stand_ins = 0;
int nesters = 0;
at::CallbackHandle probe_callback = 0;
at::CallbackHandle node_callback = 0;

void conclude(Watch seen);

// A context is destroyed after every observer has heard of the event's end. So the gradient ranges
// close after torch.profiler's own event for the node, and lie around it.
struct HoldingContext final : at::ObserverContext {
  NodeHold hold;
};

std::unique_ptr<at::ObserverContext> hold_if_node(const at::RecordFunction& event) {
  return is_node_evaluation(event) ? std::make_unique<HoldingContext>() : nullptr;
}

// This event leaves out the node's hooks, but it costs operators nothing.
std::unique_ptr<at::ObserverContext> hold_unseen_node(const at::RecordFunction& /*event*/) {
  if (current_node() == nullptr) {
    return nullptr;  // the program has called the node itself
  }
  conclude(Watch::kBypassed);
  return std::make_unique<HoldingContext>();
}

void keep(at::CallbackHandle& handle, bool is_wanted, at::RecordScope scope,
          at::RecordFunctionCallback::StartCallback on_start) {
  if (is_wanted && handle == 0) {
    handle = at::addGlobalCallback(at::RecordFunctionCallback(on_start).scopes({scope}));
  } else if (!is_wanted && handle != 0) {
    at::removeCallback(std::exchange(handle, 0));
  }
}

void update_callbacks() {
  keep(node_callback, nesters > 0 || (stand_ins > 0 && watch == Watch::kBypassed),
       at::RecordScope::FUNCTION, hold_if_node);
  keep(probe_callback, stand_ins > 0 && watch == Watch::kUntried,
       at::RecordScope::BACKWARD_FUNCTION, hold_unseen_node);
}

// A node that began before the watch did is unseen too, so only success is final.
[[gnu::cold]] void conclude(Watch seen) {
  const std::scoped_lock lock(fork_safe_mutex<NodeEvents>());
  if (watch != Watch::kWorks) {
    watch = seen;
    update_callbacks();
  }
}

void count(NodeEvents::Purpose purpose, int change) {
  const std::scoped_lock lock(fork_safe_mutex<NodeEvents>());
  (purpose == NodeEvents::Purpose::kStandIn ? stand_ins : nesters) += change;
  update_callbacks();
}

}  // namespace

NodeEvents::NodeEvents(Purpose purpose) : purpose_(purpose) { count(purpose_, 1); }

NodeEvents::~NodeEvents() { count(purpose_, -1); }

[[gnu::hot]] void note_that_engine_is_watched() {
  if (watch.load(std::memory_order_relaxed) != Watch::kWorks) {
    conclude(Watch::kWorks);
  }
}

bool is_node_evaluation(const at::RecordFunction& event) {
  constexpr std::string_view kPrefix = "autograd::engine::evaluate_function: ";
  return std::strncmp(event.name(), kPrefix.data(), kPrefix.size()) == 0;
}

}  // namespace torch_nvtx
