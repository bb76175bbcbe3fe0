// One Python frame costs more than the whole range, so the commonest use runs none.
#include "python/blocks.h"

#include <structmember.h>

#include <array>
#include <cstddef>
#include <utility>

#include "python/c_api.h"
#include "python/message_cache.h"
#include "python/scope.h"

namespace py = pybind11;

namespace torch_nvtx {
namespace {

// The base of the Python class Range.
struct Block {
  PyObject head;
  PyObject* owner;
  Scope* scope;  // in `owner`; null if the range is disabled
};

Block& as_block(PyObject* self) { return *reinterpret_cast<Block*>(self); }

PyObject* enter_block(PyObject* self, PyObject* /*none*/) {
  return translate_errors([self] {
    if (Scope* scope = as_block(self).scope) {
      scope->enter(0);
    }
    return Py_NewRef(self);
  });
}

PyObject* exit_block(PyObject* self, PyObject* const* args, Py_ssize_t count) {
  return translate_errors([=] {
    if (Scope* scope = as_block(self).scope) {
      scope->leave(count > 0 && args[0] != Py_None);
    }
    return Py_NewRef(Py_None);
  });
}

// `with` binds both methods each time. Python's own bound methods are allocated and tracked by the
// garbage collector, which would be a third of a range's cost. These are recycled.
struct Bound {
  PyObject head;
  vectorcallfunc call;
  PyObject* block;  // once freed, the next spare one
};

Bound* spare_bound = nullptr;

void free_bound(PyObject* object) {
  auto* self = reinterpret_cast<Bound*>(object);
  PyObject* block = self->block;
  self->block = reinterpret_cast<PyObject*>(std::exchange(spare_bound, self));
  Py_DECREF(Py_TYPE(object));
  Py_DECREF(block);
}

// The descriptor that makes them.
struct Binder {
  PyObject head;
  vectorcallfunc call;
  PyTypeObject* bound_type;
  PyObject* unbound;
};

PyObject* bind(PyObject* object, PyObject* block, PyObject* /*type*/) {
  const auto& self = *reinterpret_cast<Binder*>(object);
  if (block == nullptr || PyObject_TypeCheck(block, PyDescr_TYPE(self.unbound)) == 0) {
    return Py_NewRef(self.unbound);
  }
  Bound* bound = spare_bound != nullptr ? spare_bound : PyObject_New(Bound, self.bound_type);
  if (bound == nullptr) {
    return nullptr;
  }
  if (bound == spare_bound) {
    spare_bound = reinterpret_cast<Bound*>(bound->block);
    PyObject_Init(&bound->head, self.bound_type);
  }
  bound->call = self.call;
  bound->block = Py_NewRef(block);
  return &bound->head;
}

PyObject* call_enter(PyObject* self, PyObject* const* /*args*/, std::size_t /*flags*/,
                     PyObject* /*keywords*/) {
  return enter_block(reinterpret_cast<Bound*>(self)->block, nullptr);
}

PyObject* call_exit(PyObject* self, PyObject* const* args, std::size_t flags,
                    PyObject* /*keywords*/) {
  return exit_block(reinterpret_cast<Bound*>(self)->block, args, PyVectorcall_NARGS(flags));
}

void bind_cheaply(const py::object& type, const char* name, vectorcallfunc call) {
  static std::array<PyMemberDef, 2> offsets{
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Bound, call), READONLY, nullptr}, {}}};
  static const py::handle bound_type =
      make_type("torch_nvtx._core.BoundMethod", sizeof(Bound),
                Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION, &PyBaseObject_Type,
                {{Py_tp_members, offsets.data()},
                 {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                 {Py_tp_dealloc, reinterpret_cast<void*>(free_bound)}})
          .release();
  const py::object binder_type =
      make_type("torch_nvtx._core.Method", sizeof(Binder), Py_TPFLAGS_DISALLOW_INSTANTIATION,
                &PyBaseObject_Type, {{Py_tp_descr_get, reinterpret_cast<void*>(bind)}});
  const py::object binder =
      checked(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(binder_type.ptr()), 0));
  auto& self = *reinterpret_cast<Binder*>(binder.ptr());
  self.call = call;
  self.bound_type = reinterpret_cast<PyTypeObject*>(bound_type.ptr());
  self.unbound = py::getattr(type, name).release().ptr();
  type.attr(name) = binder;
}

PyObject* get_scope(PyObject* self, void* /*closure*/) {
  return Py_NewRef(as_block(self).owner != nullptr ? as_block(self).owner : Py_None);
}

int set_scope(PyObject* self, PyObject* value, void* /*closure*/) {
  const PyObject* done = translate_errors([=] {
    Block& block = as_block(self);
    block.scope = value != nullptr ? py::handle(value).cast<Scope*>() : nullptr;
    Py_XDECREF(std::exchange(block.owner, Py_XNewRef(value)));
    return Py_None;
  });
  return done != nullptr ? 0 : -1;
}

void free_block(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_XDECREF(as_block(self).owner);
  type->tp_free(self);
  Py_DECREF(type);
}

py::object make_block_type() {
  static std::array<PyMethodDef, 3> methods{{
      {"__enter__", enter_block, METH_NOARGS, nullptr},
      {"__exit__", as_method(exit_block), METH_FASTCALL, nullptr},
      {},
  }};
  static std::array<PyGetSetDef, 2> fields{
      {{"_scope", get_scope, set_scope, nullptr, nullptr}, {}}};
  py::object type =
      make_type("torch_nvtx._core.Block", sizeof(Block), Py_TPFLAGS_BASETYPE, &PyBaseObject_Type,
                {{Py_tp_methods, methods.data()},
                 {Py_tp_getset, fields.data()},
                 {Py_tp_dealloc, reinterpret_cast<void*>(free_block)}});
  bind_cheaply(type, "__enter__", call_enter);
  bind_cheaply(type, "__exit__", call_exit);
  return type;
}

}  // namespace

void bind_blocks(py::module_& core) {
  core.attr("Block") = make_block_type();
  core.def("cache_by_message", &cache_by_message);
}

}  // namespace torch_nvtx
