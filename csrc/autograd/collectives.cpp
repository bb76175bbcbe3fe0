// A RecordFunction callback would see these operators too, but at a cost to every other one.
// BackendSelect is a dispatch key that every call passes and that these operators leave free.
#include "autograd/collectives.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <list>
#include <string>

#include "autograd/call.h"

namespace torch_nvtx {
namespace {

constexpr auto kKey = c10::DispatchKey::BackendSelect;

// They own the kernels. Not freed at exit, when the dispatcher may be gone.
std::list<torch::Library>& libraries() {
  static auto& list = *new std::list<torch::Library>;
  return list;
}

void communicate(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                 torch::jit::Stack* stack) {
  const TorchNvtxToken token = core->open_communication();
  const auto closer = c10::make_scope_exit([token] { core->close(token); });
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
}

}  // namespace

void stop_marking_collectives() { libraries().clear(); }

void start_marking_collectives() {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const std::string space : {"c10d", "_c10d_functional"}) {
    auto& library = libraries().emplace_back(torch::Library::IMPL, space, kKey, __FILE__, __LINE__);
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const auto op = name.getNamespace() == space ? dispatcher.findSchema(name) : std::nullopt;
      // Helpers that move no data take no process group.
      const std::string schema = op ? c10::toString(op->schema()) : "";
      const bool communicates = schema.find("group") != std::string::npos ||
                                schema.find("::wait_tensor") != std::string::npos;
      if (op && communicates && !op->hasKernelForDispatchKey(kKey)) {
        library.impl(c10::toString(name).c_str(),
                     torch::CppFunction::makeFromBoxedFunction<&communicate>());
      }
    }
  }
}

}  // namespace torch_nvtx
