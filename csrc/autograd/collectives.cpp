// A RecordFunction callback would see these operators too, but at a cost to every other one.
// BackendSelect is a dispatch key that every call passes and that these operators leave free.
#include "autograd/collectives.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/library.h>

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <utility>

#include "autograd/core.h"
#include "autograd/launching_line.h"
#include "wire/texts.h"

namespace torch_nvtx {
namespace {

constexpr auto kKey = c10::DispatchKey::BackendSelect;

// They own the kernels. Not freed at exit, when the dispatcher may be gone.
std::list<torch::Library>& libraries() {
  static auto& list = *new std::list<torch::Library>;
  return list;
}

TorchNvtxToken open_communication() {
  const std::string_view name = wire::describe(wire::Meaning::kCommunication).name;
  return core->open_text(wire::Meaning::kCommunication, name.data(), name.size());
}

// Only virtual functions of c10d's are called here, so the library also loads into a torch that was
// built without it.
template <typename T>
c10::intrusive_ptr<T> object_in(const c10::IValue& value, std::string_view class_name) {
  const auto name = value.isCustomClass() ? value.toObjectRef().type()->name() : std::nullopt;
  return name && name->name() == class_name
             ? c10::static_intrusive_pointer_cast<T>(value.toObjectRef().getSlot(0).toCapsule())
             : nullptr;
}

// Some back ends keep no count, and say so by raising.
std::optional<std::uint64_t> count_of(c10d::ProcessGroup& group) {
  try {
    return group.getSequenceNumberForGroup();
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

class CollectiveCall {
 public:
  // Reads the arguments, which the operator will take off the stack.
  CollectiveCall(const c10::FunctionSchema& schema, const torch::jit::Stack& stack) {
    const std::string& name = schema.name();
    const std::size_t first = name.find_first_not_of('_', name.find("::") + 2);
    described_.operation = name.substr(first, name.find_last_not_of('_') + 1 - first);
    const auto values = torch::jit::last(stack, schema.arguments().size());
    const c10::IValue* sent = values.data();
    for (std::size_t index = 0; index < values.size(); ++index) {
      const std::string& argument = schema.arguments()[index].name();
      if (argument == "process_group") {
        group_ = object_in<c10d::ProcessGroup>(values[index], "ProcessGroup");
      } else if (argument == "input" || argument.rfind("input_t", 0) == 0 || argument == "inputs" ||
                 argument == "input_list") {
        sent = &values[index];
      } else if ((argument == "src" || argument == "dst") && values[index].isInt()) {
        described_.peer = values[index].toInt();
      }
    }
    if (group_) {
      add_tensors(*sent);
      count_before_ = count_of(*group_);
    }
  }

  // False for a functional collective, which calls one of the others.
  [[nodiscard]] bool has_group() const { return group_.defined(); }
  [[nodiscard]] bool is_on_cpu() const { return is_on_cpu_; }

  void mark() {
    // The count is that of the group's main back end, and a send or a batched call may leave it.
    if (const auto count = count_of(*group_); count != count_before_) {
      described_.number = count;
    }
    try {
      described_.ranks = group_->getSize();
      described_.group = group_->getGroupName();
    } catch (const std::exception&) {
      return;
    }
    core->mark_text(wire::Meaning::kCollective, wire::collective_text(described_).c_str());
  }

 private:
  void add_tensors(const c10::IValue& value) {
    if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) {
        add_tensors(item);
      }
    } else if (value.isTensor() && value.toTensor().defined()) {
      const at::Tensor& tensor = value.toTensor();
      is_on_cpu_ &= tensor.key_set().has_backend(c10::BackendComponent::CPUBit);
      if (!tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
        described_.bytes += tensor.numel() * tensor.element_size();
      }
    }
  }

  wire::Collective described_;
  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  std::optional<std::uint64_t> count_before_;
  bool is_on_cpu_ = true;
};

// On a CPU, DistributedDataParallel waits for its collectives in one of the callbacks that end a
// backward pass, and calls nothing that we could wrap. So if a collective of the pass is still
// running by then, those callbacks are communication. The first of ours is queued before DDP's, and
// queues the second behind it.
void mark_wait_at_end_of_backward(const c10::intrusive_ptr<c10d::Work>& work) {
  auto& engine = torch::autograd::Engine::get_default_engine();
  engine.queue_callback([&engine, weak = c10::weak_intrusive_ptr<c10d::Work>(work)] {
    thread_local std::weak_ptr<void> open_range;
    if (const auto running = weak.lock();
        running && open_range.expired() && !running->isCompleted()) {
      // It also closes if a callback raises, when the engine drops the rest.
      auto range = std::shared_ptr<void>(
          &open_range, [token = open_communication()](void*) { core->close(token); });
      open_range = range;
      engine.queue_callback(
          [range = std::make_shared<std::shared_ptr<void>>(std::move(range))] { range->reset(); });
    }
  });
}

void communicate(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                 torch::jit::Stack* stack) {
  core->note_collective();
  const TorchNvtxToken token = open_communication();
  const auto closer = c10::make_scope_exit([token] { core->close(token); });
  auto call = core->admit(0) ? std::optional<CollectiveCall>(std::in_place, op.schema(), *stack)
                             : std::nullopt;
  std::optional<LaunchingLine> line;
  if (call && call->has_group() && !call->is_on_cpu()) {
    line.emplace();
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
  if (!call || !call->has_group()) {
    return;
  }
  call->mark();
  const bool is_in_backward = torch::autograd::get_current_graph_task_id() != -1;
  if (is_in_backward && call->is_on_cpu() && !op.schema().returns().empty()) {
    if (const auto work = object_in<c10d::Work>(stack->back(), "Work")) {
      mark_wait_at_end_of_backward(work);
    }
  }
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
