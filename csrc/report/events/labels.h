// Takes PyTorch's labels apart. Those of emit_nvtx are NAME[, seq = N][, op_id = K][, sizes = ...].
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace torch_nvtx::report {

inline constexpr std::string_view kEnginePrefix = "autograd::engine::evaluate_function: ";
inline constexpr std::string_view kModulePrefix = "nn.Module: ";

struct OperatorLabel {
  std::string_view name;
  std::optional<std::uint64_t> sequence;
  bool is_engine = false;  // the engine's range around the node called `name`
};

inline bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

inline std::optional<OperatorLabel> parse_operator_label(std::string_view text) {
  constexpr std::string_view kSequence = ", seq = ";
  const auto sequence = text.find(kSequence);
  const auto fields = std::min(sequence, text.find(", op_id = "));
  // Before op_id was added, most labels had neither field.
  if (fields == std::string_view::npos && !starts_with(text, "aten::") &&
      !starts_with(text, "torch::autograd::") && !starts_with(text, kEnginePrefix)) {
    return std::nullopt;
  }
  OperatorLabel label{text.substr(0, std::min(fields, text.find(", sizes = "))), {}, false};
  if (starts_with(label.name, kEnginePrefix)) {
    label.name.remove_prefix(kEnginePrefix.size());
    label.is_engine = true;
  }
  if (sequence != std::string_view::npos) {
    const std::string_view digits = text.substr(sequence + kSequence.size());
    std::uint64_t number = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc()) {
      label.sequence = number;
    }
  }
  return label;
}

}  // namespace torch_nvtx::report
