// Reads an object of a parsed JSON trace. Any value may be missing, or of the wrong type.
#pragma once

#include <pybind11/pybind11.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include "report/timeline.h"

namespace torch_nvtx::report {

// An event is not what the trace's writer would have written.
struct BadEvent : std::exception {};

using Key = pybind11::str;

// Borrows the dictionary.
class JsonObject {
 public:
  // Null stands for an empty object.
  explicit JsonObject(PyObject* value) : value_(value) {
    if (value != nullptr && !PyDict_Check(value)) {
      throw BadEvent();
    }
  }

  [[nodiscard]] PyObject* find(const Key& key) const {
    PyObject* found = value_ != nullptr ? PyDict_GetItemWithError(value_, key.ptr()) : nullptr;
    return found != Py_None ? found : nullptr;
  }

  [[nodiscard]] JsonObject object(const Key& key) const { return JsonObject(find(key)); }
  [[nodiscard]] std::string_view text(const Key& key) const { return to_text(find(key)); }
  [[nodiscard]] std::string_view text_or_empty(const Key& key) const {
    PyObject* found = find(key);
    return found != nullptr ? to_text(found) : std::string_view();
  }

  // Empty for anything but a whole number, which some tools save with a point. Wraps around.
  [[nodiscard]] std::optional<std::int64_t> whole(const Key& key) const {
    return to_whole(find(key));
  }

  // In nanoseconds. A double cannot hold the Unix time in those, so the fraction is scaled apart.
  [[nodiscard]] Time microseconds(const Key& key) const {
    PyObject* found = find(key);
    const bool is_number = found != nullptr && (PyFloat_Check(found) || PyLong_Check(found));
    const double value = is_number ? PyFloat_AsDouble(found) : NAN;
    if (!(std::abs(value) < static_cast<double>(kLatest) / 1000) || PyErr_Occurred() != nullptr) {
      PyErr_Clear();
      throw BadEvent();
    }
    const auto whole_part = static_cast<Time>(value);
    return (whole_part * 1000) + std::llround((value - static_cast<double>(whole_part)) * 1000);
  }

  static std::string_view to_text(PyObject* value) {
    Py_ssize_t size = 0;
    const char* text = value != nullptr ? PyUnicode_AsUTF8AndSize(value, &size) : nullptr;
    if (text == nullptr) {
      PyErr_Clear();
      throw BadEvent();
    }
    return {text, static_cast<std::size_t>(size)};
  }

  static std::optional<std::int64_t> to_whole(PyObject* value) {
    if (value != nullptr && PyLong_Check(value)) {
      return static_cast<std::int64_t>(PyLong_AsUnsignedLongLongMask(value));
    }
    const double real = value != nullptr && PyFloat_Check(value) ? PyFloat_AS_DOUBLE(value) : NAN;
    if (std::abs(real) < 0x1p63 && real == std::trunc(real)) {
      return static_cast<std::int64_t>(real);
    }
    return std::nullopt;
  }

 private:
  PyObject* value_;
};

}  // namespace torch_nvtx::report
