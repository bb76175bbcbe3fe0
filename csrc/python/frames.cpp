// Reads one variable of a running function. Before Python 3.13, `frame.f_locals` would rewrite the
// dictionary that the function's own locals() has returned, and keep every value in it alive.
#include "python/frames.h"

#include <frameobject.h>

#if PY_VERSION_HEX >= 0x030B0000 && PY_VERSION_HEX < 0x030C0000
#define Py_BUILD_CORE  // Python 3.11 has neither a public struct nor PyFrame_GetVar
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE
#endif

namespace py = pybind11;

namespace torch_nvtx {
namespace {

#if PY_VERSION_HEX >= 0x030C0000

py::object value_in(PyFrameObject* frame, const py::str& name) {
  auto value = py::reinterpret_steal<py::object>(PyFrame_GetVar(frame, name.ptr()));
  if (!value) {
    PyErr_Clear();
  }
  return value;
}

#else

Py_ssize_t index_in(PyObject* names, const py::str& name) {
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(names); ++index) {
    if (PyUnicode_Compare(PyTuple_GET_ITEM(names, index), name.ptr()) == 0) {
      return index;
    }
  }
  return -1;
}

py::object content_of(PyObject* slot, bool is_shared) {
  const bool is_cell = is_shared && slot != nullptr && PyCell_Check(slot);
  return py::reinterpret_borrow<py::object>(is_cell ? PyCell_GET(slot) : slot);
}

py::object value_in(PyFrameObject* frame, const py::str& name) {
#if PY_VERSION_HEX >= 0x030B0000
  constexpr unsigned kCellOrFree = 0xC0;
  const PyCodeObject* code = frame->f_frame->f_code;
  const Py_ssize_t index = index_in(code->co_localsplusnames, name);
  if (index < 0) {
    return {};
  }
  const auto kind = static_cast<unsigned char>(PyBytes_AS_STRING(code->co_localspluskinds)[index]);
  return content_of(frame->f_frame->localsplus[index], (kind & kCellOrFree) != 0);
#else
  const PyCodeObject* code = frame->f_code;
  Py_ssize_t first = code->co_nlocals;
  for (PyObject* names : {code->co_cellvars, code->co_freevars}) {
    if (const Py_ssize_t index = index_in(names, name); index >= 0) {
      return content_of(frame->f_localsplus[first + index], true);
    }
    first += PyTuple_GET_SIZE(names);
  }
  const Py_ssize_t index = index_in(code->co_varnames, name);
  return index >= 0 ? content_of(frame->f_localsplus[index], false) : py::object();
#endif
}

#endif

py::object frame_variable(const py::object& frame, const py::str& name) {
  if (PyFrame_Check(frame.ptr()) == 0) {
    throw py::type_error("frame must be a frame");
  }
  py::object value = value_in(reinterpret_cast<PyFrameObject*>(frame.ptr()), name);
  if (!value) {
    throw py::key_error(name);
  }
  return value;
}

}  // namespace

void bind_frames(py::module_& core) { core.def("frame_variable", &frame_variable); }

}  // namespace torch_nvtx
