#include "python/message_cache.h"

#include <structmember.h>

#include <array>
#include <cstddef>

#include "python/c_api.h"

namespace py = pybind11;

namespace torch_nvtx {
namespace {

// Never freed.
struct CachedFunction {
  PyObject head;
  vectorcallfunc call;
  PyObject* attributes;
  PyObject* function;
  PyObject* results;
};

// Messages may be made at run time.
constexpr Py_ssize_t kMaxResults = 4096;
constexpr Py_ssize_t kMaxLength = 1024;

PyObject* call_cached(PyObject* object, PyObject* const* args, std::size_t flags,
                      PyObject* keywords) {
  const auto& self = *reinterpret_cast<CachedFunction*>(object);
  if (keywords != nullptr || PyVectorcall_NARGS(flags) != 1 || !PyUnicode_CheckExact(args[0])) {
    return PyObject_Vectorcall(self.function, args, flags, keywords);
  }
  PyObject* known = PyDict_GetItemWithError(self.results, args[0]);
  // A range that someone still holds is not shared: two tasks would close each other's.
  if (known != nullptr && Py_REFCNT(known) == 1) {
    return Py_NewRef(known);
  }
  PyObject* made = PyObject_Vectorcall(self.function, args, flags, nullptr);
  if (made != nullptr && PyUnicode_GET_LENGTH(args[0]) <= kMaxLength) {
    if (PyDict_GET_SIZE(self.results) >= kMaxResults) {
      PyDict_Clear(self.results);
    }
    if (PyDict_SetItem(self.results, args[0], made) != 0) {
      Py_CLEAR(made);
    }
  }
  return made;
}

}  // namespace

py::object cache_by_message(const py::object& function, const py::dict& members) {
  static std::array<PyMemberDef, 3> offsets{{
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(CachedFunction, call), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(CachedFunction, attributes), READONLY, nullptr},
      {},
  }};
  static std::array<PyGetSetDef, 2> fields{
      {{"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr}, {}}};
  const py::object made = make_type("torch_nvtx._core.Function", sizeof(CachedFunction),
                                    Py_TPFLAGS_HAVE_VECTORCALL, &PyBaseObject_Type,
                                    {{Py_tp_members, offsets.data()},
                                     {Py_tp_getset, fields.data()},
                                     {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)}});
  auto* type = reinterpret_cast<PyTypeObject*>(made.ptr());
  py::handle(type->tp_dict).attr("update")(members);  // setattr would replace the C function too
  PyType_Modified(type);
  const py::object result = checked(type->tp_alloc(type, 0));
  auto& self = *reinterpret_cast<CachedFunction*>(result.inc_ref().ptr());
  self.call = call_cached;
  self.function = function.inc_ref().ptr();
  self.results = py::dict().release().ptr();
  return result;
}

}  // namespace torch_nvtx
