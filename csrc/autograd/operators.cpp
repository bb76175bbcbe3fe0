#include "autograd/operators.h"

#include <ATen/record_function.h>

#include <array>
#include <charconv>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "autograd/core.h"
#include "autograd/node_events.h"
#include "autograd/passes.h"
#include "nvtx/fork_safe_mutex.h"
#include "nvtx/per_thread.h"
#include "wire/annotation.h"

namespace torch_nvtx {
namespace {

struct Producer {
  at::RecordFunctionHandle op_id = 0;
  int output = -1;
};

// The operator that last returned a tensor at each address.
std::unordered_map<const void*, Producer>& producers() {
  static auto& map = *new std::unordered_map<const void*, Producer>;
  return map;
}

template <typename Items, typename Append>
void append_list(std::string& text, const Items& items, Append append) {
  text += '[';
  const char* separator = "";
  for (const auto& item : items) {
    text += separator;
    append(item);
    separator = ", ";
  }
  text += ']';
}

// Reading the sizes of the others would raise, or specialise a graph that is being traced.
bool has_plain_sizes(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.is_nested() &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

// PyTorch's label spreads a list of tensors out, and shows any other input as an undefined tensor.
// In lists, its sizes skip undefined tensors and its producers do not.
std::vector<at::Tensor> spread(c10::ArrayRef<const c10::IValue> inputs, bool skip_undefined) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& input : inputs) {
    const std::size_t before = tensors.size();
    if (input.isTensor()) {
      tensors.push_back(input.toTensor());
    } else if (input.isList()) {
      for (const c10::IValue& item : input.toListRef()) {
        if (item.isTensor() && (item.toTensor().defined() || !skip_undefined)) {
          tensors.push_back(item.toTensor());
        }
      }
    }
    if (tensors.size() == before) {
      tensors.emplace_back();
    }
  }
  return tensors;
}

void append_inputs(std::string& label, c10::ArrayRef<const c10::IValue> inputs) {
  label += ", " + describe_sizes(spread(inputs, true), "[]") + ", input_op_ids = ";
  const auto tensors = spread(inputs, false);
  const std::scoped_lock lock(fork_safe_mutex<Producer>());
  append_list(label, tensors, [&label](const at::Tensor& tensor) {
    const auto found = producers().find(tensor.unsafeGetTensorImpl());
    const Producer producer = found != producers().end() ? found->second : Producer{};
    label += '(' + std::to_string(producer.op_id) + ',' + std::to_string(producer.output) + ')';
  });
}

void note_outputs(const at::RecordFunction& event) {
  const std::scoped_lock lock(fork_safe_mutex<Producer>());
  int index = 0;
  for (const c10::IValue& output : event.outputs()) {
    if (output.isTensor() && output.toTensor().defined()) {
      producers()[output.toTensor().unsafeGetTensorImpl()] = {event.handle(), index};
    }
    ++index;
  }
}

struct OperatorRange final : at::ObserverContext {
  TorchNvtxToken token{};
  std::optional<NodeHold> hold;
};

void append_number(std::string& text, std::string_view key, std::uint64_t number) {
  std::array<char, 20> digits{};
  const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr;
  text.append(key).append(digits.data(), static_cast<std::size_t>(end - digits.data()));
}

template <bool kShapes>
std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& event) {
  if (wire::annotation::is_ours(event.seqNr())) {
    return nullptr;
  }
  auto range = std::make_unique<OperatorRange>();
  // nsys nests ranges by time, so gradient ranges must open before this one and close after it.
  if (is_node_evaluation(event)) {
    range->hold.emplace();
  }
  auto& label = per_thread<std::string>();
  label = event.name();
  if (event.seqNr() >= 0) {
    append_number(label, ", seq = ", static_cast<std::uint64_t>(event.seqNr()));
  }
  if (event.handle() > 0) {
    append_number(label, ", op_id = ", event.handle());
  }
  if (kShapes && !event.inputs().empty()) {
    append_inputs(label, event.inputs());
  }
  range->token = core->open_text(wire::Meaning::kProgram, label.data(), label.size());
  return range;
}

template <bool kShapes>
void on_end(const at::RecordFunction& event, at::ObserverContext* context) {
  const auto* range = static_cast<const OperatorRange*>(context);
  if (range == nullptr) {
    return;  // one of our own annotations, or on_start raised and torch logged it
  }
  core->close(range->token);
  if (kShapes) {
    note_outputs(event);
  }
}

}  // namespace

std::string describe_sizes(const std::vector<at::Tensor>& tensors, const char* unknown) {
  std::string text = "sizes = ";
  append_list(text, tensors, [&text, unknown](const at::Tensor& tensor) {
    if (!has_plain_sizes(tensor)) {
      text += unknown;
      return;
    }
    append_list(text, tensor.sizes(), [&text](std::int64_t size) { text += std::to_string(size); });
  });
  return text;
}

std::uint64_t start_operator_ranges(bool record_shapes, bool on_all_threads) {
  auto callback = record_shapes ? at::RecordFunctionCallback(on_start<true>, on_end<true>)
                                : at::RecordFunctionCallback(on_start<false>, on_end<false>);
  callback.needsInputs(record_shapes).needsOutputs(record_shapes).needsIds(true);
  return on_all_threads ? at::addGlobalCallback(callback) : at::addThreadLocalCallback(callback);
}

void stop_operator_ranges(std::uint64_t handle) {
  at::removeCallback(handle);
  const std::scoped_lock lock(fork_safe_mutex<Producer>());
  producers().clear();
}

}  // namespace torch_nvtx
