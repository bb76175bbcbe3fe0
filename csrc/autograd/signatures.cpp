#include "autograd/signatures.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/forward_grad.h>

#include <algorithm>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "autograd/core.h"
#include "nvtx/fork_safe_mutex.h"
#include "nvtx/per_thread.h"
#include "wire/texts.h"

namespace torch_nvtx {
namespace {

// What an operator's schema and name say about its traffic.
struct OperatorTraits {
  bool is_free = true;          // a view, an allocation, or no operator at all
  bool is_mutating = false;     // so a result that shares an input's memory is no view
  bool reads_first = true;      // and does not just take its sizes, or overwrite it
  bool gathers_first = false;   // it reads only as much of it as it returns
  bool has_many_lists = false;  // as an optimizer's has, which would make a long name
  std::vector<bool> is_out;
  std::vector<bool> is_written;
};

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

OperatorTraits traits_of(const at::RecordFunction& event) {
  OperatorTraits traits;
  const auto schema = event.operator_schema();
  if (!schema) {
    return traits;
  }
  const std::string& name = schema->name();
  const auto is_one_of = [&name](std::string_view names) {
    return name.rfind("aten::", 0) == 0 && contains(names, ' ' + name.substr(6) + ' ');
  };
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  traits.is_free =
      std::any_of(schema->returns().begin(), schema->returns().end(), is_view) ||
      name.rfind("profiler::", 0) == 0 || name.rfind("prim::", 0) == 0 ||
      is_one_of(
          " empty empty_like empty_strided new_empty new_empty_strided resize_ set_ _unsafe_view"
          " as_strided_ t_ transpose_ squeeze_ unsqueeze_ detach_ record_stream result_type size"
          " is_same_size is_pinned unsafe_chunk unsafe_split _has_compatible_shallow_copy_type ");
  traits.is_mutating = schema->is_mutable();
  traits.reads_first = !is_one_of(
      " copy_ fill_ zero_ zeros_like ones_like full_like rand_like randn_like new_zeros new_ones"
      " new_full normal_ uniform_ bernoulli_ ");
  traits.gathers_first = is_one_of(" embedding index index_select gather take ");
  traits.has_many_lists = contains(name, "::_foreach_") || contains(name, "::_fused_");
  for (const c10::Argument& argument : schema->arguments()) {
    traits.is_out.push_back(argument.is_out());
    traits.is_written.push_back(argument.alias_info() != nullptr &&
                                argument.alias_info()->isWrite());
  }
  return traits;
}

struct SignatureState {
  std::unordered_map<std::string, OperatorTraits> traits;  // by name and overload
  std::string text;
  int depth = 0;
};

// Under vmap a tensor shows the sizes of one sample, and torch.func.grad may wrap such a tensor.
bool may_hide_a_batch(const at::Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set();
  return keys.has(c10::DispatchKey::Batched) || keys.has(c10::DispatchKey::FuncTorchBatched) ||
         keys.has(c10::DispatchKey::FuncTorchGradWrapper);
}

bool is_plain(const at::Tensor& tensor) {
  const bool is_dense = tensor.layout() == at::kStrided || tensor.is_mkldnn();
  // Asking a subclass might run Python. Its own operators come here again with plain tensors.
  return is_dense && !may_hide_a_batch(tensor) && !tensor.is_nested() &&
         !tensor.key_set().has(c10::DispatchKey::Python) &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

template <typename Visit>
void for_each_tensor(const c10::IValue& value, Visit visit) {
  if (value.isTensor() && value.toTensor().defined()) {
    visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) {
      for_each_tensor(item, visit);
    }
  }
}

void append_value(std::string& text, const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    if (!is_plain(tensor)) {
      text += '?';
      return;
    }
    text.append(tensor.dtype().name()) += '[';
    for (const std::int64_t size : tensor.sizes()) {
      text.append(text.back() == '[' ? "" : ",").append(std::to_string(size));
    }
    text += ']';
  } else if (value.isList()) {
    text += '[';
    for (const c10::IValue& item : value.toListRef()) {
      append_value(text += text.back() == '[' ? "" : ",", item);
    }
    text += ']';
  } else if (value.isInt()) {
    text += std::to_string(value.toInt());
  } else if (value.isBool()) {
    text += value.toBool() ? "True" : "False";
  } else if (value.isSymInt()) {
    text += '?';
  }
}

class Traffic {
 public:
  void add(const at::Tensor& tensor) {
    if (!is_plain(tensor)) {
      is_known_ = false;
      return;
    }
    auto bytes = static_cast<std::int64_t>(tensor.element_size());
    for (std::int64_t axis = 0; axis < tensor.dim(); ++axis) {
      const bool is_broadcast = !tensor.is_mkldnn() && tensor.stride(axis) == 0;
      bytes *= is_broadcast ? std::min<std::int64_t>(tensor.size(axis), 1) : tensor.size(axis);
    }
    bytes_ += bytes;
  }

  void mark() const {
    core->mark_text(wire::Meaning::kBytes,
                    wire::bytes_text(is_known_ ? bytes_ : wire::kUnknownBytes).c_str());
  }

 private:
  std::int64_t bytes_ = 0;
  bool is_known_ = true;
};

const void* memory_of(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl()
                                                  : nullptr;
}

struct Signature final : at::ObserverContext {
  TorchNvtxToken token{};
  const OperatorTraits* traits = nullptr;
  bool is_outermost = false;
  Traffic traffic;
  const void* first_memory = nullptr;

  void add_inputs(c10::ArrayRef<const c10::IValue> inputs) {
    for (std::size_t index = 0; index < std::min(inputs.size(), traits->is_out.size()); ++index) {
      const bool is_skipped = index == 0 && (!traits->reads_first || traits->gathers_first);
      const int reads = is_skipped || traits->is_out[index] ? 0 : 1;
      for_each_tensor(inputs[index], [&](const at::Tensor& tensor) {
        first_memory = index == 0 ? memory_of(tensor) : first_memory;
        for (int pass = reads + (traits->is_written[index] ? 1 : 0); pass > 0; --pass) {
          traffic.add(tensor);
        }
      });
    }
  }

  // False if it only handed its input on, as dropout does in evaluation.
  bool add_outputs(const std::vector<c10::IValue>& outputs) {
    bool has_worked = true;
    for (const c10::IValue& output : outputs) {
      for_each_tensor(output, [&](const at::Tensor& tensor) {
        has_worked &= first_memory == nullptr || memory_of(tensor) != first_memory;
        for (int pass = traits->gathers_first ? 2 : 1; pass > 0; --pass) {
          traffic.add(tensor);
        }
      });
    }
    return has_worked;
  }
};

// Never freed: autograd's threads outlive static destructors.
std::set<std::string>& custom_signatures() {
  static auto& texts = *new std::set<std::string>;
  return texts;
}

void remember_custom(const std::string& text) {
  constexpr std::size_t kMostSignatures = 100'000;
  const std::scoped_lock lock(fork_safe_mutex<Signature>());
  if (custom_signatures().size() < kMostSignatures) {
    custom_signatures().insert(text);
  }
}

std::unique_ptr<at::ObserverContext> begin_signature(const at::RecordFunction& event) {
  const std::string_view name = event.name();
  if (!contains(name, "::") || contains(name, "autograd::")) {
    return nullptr;
  }
  auto& state = per_thread<SignatureState>();
  std::string& text = state.text.assign(name).append(event.overload_name());
  auto found = state.traits.find(text);
  if (found == state.traits.end()) {
    found = state.traits.emplace(text, traits_of(event)).first;
  }
  if (found->second.is_free) {
    return nullptr;
  }
  // Tracing, a wrapper such as DTensor, or a mode such as that of selective checkpointing. The
  // operators that really run follow.
  bool is_stand_in = c10::impl::dispatch_mode_enabled();
  for (const c10::IValue& input : event.inputs()) {
    for_each_tensor(input, [&](const at::Tensor& tensor) {
      is_stand_in |= tensor.is_meta() ||
                     (tensor.key_set().has(c10::DispatchKey::Python) && !tensor.is_nested());
    });
  }
  if (is_stand_in) {
    return nullptr;
  }
  auto signature = std::make_unique<Signature>();
  signature->traits = &found->second;
  text.resize(name.size());
  char separator = ' ';
  // In forward-mode differentiation, its sizes do not tell how many products an operator does.
  const bool may_be_dual = torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr;
  for (const c10::IValue& input : event.inputs()) {
    if (!found->second.has_many_lists) {
      text += std::exchange(separator, ';');
      if (may_be_dual && input.isTensor()) {
        text += '?';
      } else {
        append_value(text, input);
      }
    }
  }
  if (name.rfind("aten::", 0) != 0) {
    remember_custom(text);
  }
  if (state.depth == 0) {
    signature->is_outermost = true;
    signature->add_inputs(event.inputs());
  }
  ++state.depth;
  signature->token = core->open_text(wire::Meaning::kOperator, text.data(), text.size());
  return signature;
}

void end_signature(const at::RecordFunction& event, at::ObserverContext* context) {
  auto* signature = static_cast<Signature*>(context);
  if (signature == nullptr) {
    return;
  }
  --per_thread<SignatureState>().depth;
  core->close(signature->token);
  if (signature->is_outermost &&
      (signature->traits->is_mutating || signature->add_outputs(event.outputs()))) {
    signature->traffic.mark();
  }
}

}  // namespace

std::uint64_t start_signatures() {
  return at::addGlobalCallback(at::RecordFunctionCallback(begin_signature, end_signature)
                                   .needsInputs(true)
                                   .needsOutputs(true)
                                   .scopes({at::RecordScope::FUNCTION}));
}

std::vector<std::string> take_custom_signatures() {
  const std::scoped_lock lock(fork_safe_mutex<Signature>());
  const auto taken = std::exchange(custom_signatures(), {});
  return {taken.begin(), taken.end()};
}

void stop_signatures(std::uint64_t handle) { at::removeCallback(handle); }

}  // namespace torch_nvtx
