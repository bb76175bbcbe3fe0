// Puts an operator's arguments, as torch.profiler lists them, into the form of wire/texts.h.
#pragma once

#include <string>
#include <string_view>

#include "report/events/labels.h"
#include "report/readers/json_object.h"

namespace torch_nvtx::report {

// Null past the end, and for anything but a list.
inline yyjson_val* item_of(yyjson_val* list, std::size_t index) {
  return yyjson_arr_get(list, index);
}

inline std::string_view text_at(yyjson_val* list, std::size_t index) {
  yyjson_val* value = item_of(list, index);
  return yyjson_is_str(value) ? JsonObject::to_text(value) : "";
}

inline void append_sizes(std::string& text, yyjson_val* sizes) {
  text += '[';
  for (std::size_t at = 0; item_of(sizes, at) != nullptr; ++at) {
    const auto size = JsonObject::to_whole(item_of(sizes, at));
    text.append(at > 0 ? "," : "").append(size ? std::to_string(*size) : "?");
  }
  text += ']';
}

// The lists have an item for each argument. Older traces have no strides.
inline std::string signature_of(std::string_view name, const JsonObject& arguments) {
  yyjson_val* all_sizes = arguments.find("Input Dims");
  yyjson_val* strides = arguments.find("Input Strides");
  yyjson_val* types = arguments.find("Input type");
  yyjson_val* values = arguments.find("Concrete Inputs");
  std::string text(name);
  for (std::size_t index = 0; yyjson_val* sizes = item_of(all_sizes, index); ++index) {
    const std::string_view type = text_at(types, index);
    text += index == 0 ? ' ' : ';';
    if (type == "TensorList") {
      text += '[';
      for (std::size_t at = 0; item_of(sizes, at) != nullptr; ++at) {
        append_sizes(text.append(at > 0 ? ",Tensor" : "Tensor"), item_of(sizes, at));
      }
      text += ']';
    } else if (type.empty() || starts_with(type, "Scalar") || type == "GenericList") {
      text += text_at(values, index);
    } else if (item_of(sizes, 0) != nullptr && item_of(strides, index) != nullptr &&
               item_of(item_of(strides, index), 0) == nullptr) {
      text += '?';  // with sizes and no strides, it may be sparse
    } else {
      append_sizes(text.append(type), sizes);
    }
  }
  return text;
}

}  // namespace torch_nvtx::report
