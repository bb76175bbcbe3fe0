// Puts an operator's arguments, as torch.profiler lists them, into the form of wire/texts.h.
#pragma once

#include <string>
#include <string_view>

#include "python/json_object.h"
#include "report/operator_label.h"

namespace torch_nvtx::report {

// Null past the end, and for anything but a list.
inline PyObject* item_of(PyObject* list, Py_ssize_t index) {
  const bool is_there = list != nullptr && PyList_Check(list) && index < PyList_GET_SIZE(list);
  return is_there ? PyList_GET_ITEM(list, index) : nullptr;
}

inline std::string_view text_at(PyObject* list, Py_ssize_t index) {
  PyObject* value = item_of(list, index);
  return value != nullptr && PyUnicode_Check(value) ? JsonObject::to_text(value) : "";
}

inline void append_sizes(std::string& text, PyObject* sizes) {
  text += '[';
  for (Py_ssize_t at = 0; item_of(sizes, at) != nullptr; ++at) {
    const auto size = JsonObject::to_whole(item_of(sizes, at));
    text.append(at > 0 ? "," : "").append(size ? std::to_string(*size) : "?");
  }
  text += ']';
}

// The lists have an item for each argument. Older traces have no strides.
inline std::string signature_of(std::string_view name, PyObject* all_sizes, PyObject* strides,
                                PyObject* types, PyObject* values) {
  std::string text(name);
  for (Py_ssize_t index = 0; PyObject* sizes = item_of(all_sizes, index); ++index) {
    const std::string_view type = text_at(types, index);
    text += index == 0 ? ' ' : ';';
    if (type == "TensorList") {
      text += '[';
      for (Py_ssize_t at = 0; item_of(sizes, at) != nullptr; ++at) {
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
