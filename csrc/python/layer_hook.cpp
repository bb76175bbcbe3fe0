// nn.Module.__call__ runs `self._compiled_call_impl` when that is not None. A descriptor on the
// class answers that lookup, so modules themselves hold nothing of ours: copies, pickles and code
// that checks for hooks see a plain module. It answers only __call__ in this way, and everyone else
// as torch would.
//
// The path of a call uses the C API directly, as pybind11's dispatch costs as much as the range.
// The GIL guards all state here.
#include "python/layer_hook.h"

#include <frameobject.h>
#include <structmember.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "nvtx/hot_path.h"
#include "nvtx/ranges.h"
#include "python/c_api.h"
#include "python/listeners.h"
#include "python/text.h"

namespace py = pybind11;

namespace torch_nvtx {
namespace {

struct Layer {
  const PyObject* module = nullptr;
  const Label* label = nullptr;  // null for a module that is known and gets no range
  bool may_be_adopted = false;   // a filter has left it out, and an adoption would not
  py::object describe_inputs;
  const void* attributes = nullptr;  // the module's dictionary when it was named, only to prefetch
  // The layer that was looked up after this one. It may be gone once State::forgotten has changed.
  Layer* next = nullptr;
  std::uint64_t forgotten_by_then = 0;
  std::string outer_name;  // for one with no range: the name under which its recompute counts
  const PyObject* hooks = nullptr;  // a dictionary of the module's that its replicas share
  py::object watch;  // a weak reference, whose callback forgets the module as it dies
};

py::object interned(const char* text) { return checked(PyUnicode_InternFromString(text)); }

struct State {
  std::unordered_map<const PyObject*, Layer> layers;
  std::unordered_map<const PyObject*, const Layer*> by_hooks;
  Layer* last_found = nullptr;
  std::uint64_t forgotten = 0;  // how many layers have left the table
  bool is_stale = false;        // a model has changed, and Python must bring the table up to date
  bool is_adopting = false;     // Python wants to hear of every module that is not in the table
  bool is_paused = false;       // layers get no ranges, and only the watcher hears of calls
  py::object resolve = py::none();
  py::object set_eval_frame;
  py::object module_call_code;  // of nn.Module.__call__
  py::object torch_globals;     // of its file, where nothing else reads the slot
  py::object call;
  py::object watcher = py::none();
  py::object slot_name = interned("_compiled_call_impl");
  py::object call_impl_name = interned("_call_impl");
  py::object replica_name = interned("_is_replica");
  py::object hooks_name = interned("_state_dict_hooks");
};

// Never freed, because the interpreter is gone before static destructors run.
State& state() {
  static auto& instance = *new State;
  return instance;
}

py::object own_attributes(PyObject* module) {
  return checked(PyObject_GenericGetDict(module, nullptr));
}

// Borrowed from the module; null if absent.
PyObject* own_attribute(PyObject* module, const py::object& name) {
  return PyDict_GetItem(own_attributes(module).ptr(), name.ptr());
}

Layer* expected_after(const Layer* layer) {
  return layer != nullptr && layer->forgotten_by_then == state().forgotten ? layer->next : nullptr;
}

// Between two calls of a layer, torch pushes the table out of the CPU's cache. But layers are
// called in the same order every step, so the next one can be fetched while this one runs.
const Layer* find_in_table(PyObject* module) {
  State& all = state();
  Layer* const last = all.last_found;
  if (last != nullptr && last->module == module) {
    return last;
  }
  Layer* layer = expected_after(last);
  if (layer == nullptr || layer->module != module) {
    const auto found = all.layers.find(module);
    if (found == all.layers.end()) {
      return nullptr;
    }
    layer = &found->second;
    if (last != nullptr) {
      last->next = layer;
      last->forgotten_by_then = all.forgotten;
    }
  }
  if (const Layer* next = expected_after(layer); next != nullptr && next->label != nullptr) {
    next->label->prefetch();
    __builtin_prefetch(next->next);
    __builtin_prefetch(next->attributes, 1);
  }
  return all.last_found = layer;
}

// The result holds until Python code runs.
[[gnu::hot]] const Layer* find(PyObject* module) {
  if (const Layer* layer = find_in_table(module)) {
    return layer;
  }
  const State& all = state();
  // A DataParallel replica is a shallow copy, so it shares its original's hook dictionaries.
  if (own_attribute(module, all.replica_name) != nullptr) {
    const auto found = all.by_hooks.find(own_attribute(module, all.hooks_name));
    return found != all.by_hooks.end() ? found->second : nullptr;
  }
  return nullptr;
}

TORCH_NVTX_SIDE_PATH void ask_python(const py::handle module) {
  State& all = state();
  all.is_stale = false;
  // Inside torch.compile, Dynamo would try to compile the naming code.
  const py::object previous = all.set_eval_frame(py::none());
  try {
    py::object(all.resolve)(module);
  } catch (...) {
    all.set_eval_frame(previous);
    throw;
  }
  all.set_eval_frame(previous);
}

// Python is not told of a module that is found here, since it would take a replica for a new model.
[[gnu::hot]] const Layer* find_or_resolve(PyObject* module) {
  const State& all = state();
  if (all.is_stale && !all.resolve.is_none()) {
    ask_python(py::none());
  }
  const Layer* layer = find(module);
  if ((layer != nullptr && !layer->may_be_adopted) || !all.is_adopting || all.resolve.is_none()) {
    return layer;
  }
  ask_python(module);
  return find(module);
}

void forget(const PyObject* module) {
  State& all = state();
  if (const auto entry = all.layers.extract(module)) {
    ++all.forgotten;
    all.last_found = nullptr;
    const auto shared = all.by_hooks.find(entry.mapped().hooks);
    if (shared != all.by_hooks.end() && shared->second == &entry.mapped()) {
      all.by_hooks.erase(shared);
    }
  }
}

PyObject* forget_address(PyObject* address, PyObject* /*reference*/) {
  forget(static_cast<const PyObject*>(PyLong_AsVoidPtr(address)));
  Py_RETURN_NONE;
}

void assign(const py::object& module, const py::object& name, const py::str& outer_name,
            bool may_be_adopted, py::object describe_inputs) {
  static PyMethodDef on_death{"forget", forget_address, METH_O, nullptr};
  const py::object address = checked(PyLong_FromVoidPtr(module.ptr()));
  Layer layer;
  layer.module = module.ptr();
  layer.label = name.is_none() ? nullptr : &Label::for_layer(to_text(name));
  layer.outer_name = to_text(outer_name);
  layer.may_be_adopted = may_be_adopted;
  layer.describe_inputs = std::move(describe_inputs);
  layer.attributes = own_attributes(module.ptr()).ptr();
  layer.hooks = own_attribute(module.ptr(), state().hooks_name);
  layer.watch = py::weakref(module, checked(PyCFunction_New(&on_death, address.ptr())));
  forget(module.ptr());
  const Layer& kept = state().layers[module.ptr()] = std::move(layer);
  state().by_hooks[kept.hooks] = &kept;
}

// `list_inputs` is called only if the layer records shapes.
template <typename Function>
std::optional<Token> enter_layer(RangeStack& stack, const Layer& layer, Function list_inputs) {
  if (layer.label == nullptr) {
    return layer.outer_name.empty() ? std::nullopt : enter_inner_recompute(stack, layer.outer_name);
  }
  const Label& label = *layer.label;
  if (layer.describe_inputs.is_none()) {
    return enter(stack, label, Kind::kScoped, 0).token;
  }
  const py::object describe = layer.describe_inputs;
  const auto shapes = py::cast<std::string>(describe(list_inputs()));
  const Entered entered = enter(stack, label, Kind::kScoped, 0);
  mark_text(wire::Meaning::kShapes, shapes);
  return entered.token;
}

// What nn.Module.__call__ would have run. `args` starts with the module.
[[gnu::hot]] PyObject* call_plain(PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  PyObject* compiled = own_attribute(args[0], state().slot_name);
  if (compiled == nullptr || compiled == Py_None) {
    return PyObject_VectorcallMethod(state().call_impl_name.ptr(), args, count, keywords);
  }
  const auto kept = py::reinterpret_borrow<py::object>(compiled);
  return PyObject_Vectorcall(kept.ptr(), args + 1, count - 1, keywords);
}

[[gnu::hot]] PyObject* call_in_range(PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
  const Layer* layer = state().is_paused ? nullptr : find_or_resolve(args[0]);
  if (layer == nullptr) {
    return call_plain(args, count, keywords);
  }
  RangeStack& stack = RangeStack::of_this_thread();
  const auto token = enter_layer(stack, *layer, [&] {
    const Py_ssize_t total = count + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
    py::list values;
    std::for_each(args + 1, args + total, [&](py::handle value) { values.append(value); });
    return values;
  });
  PyObject* result = call_plain(args, count, keywords);
  if (token) {
    leave(stack, *token, result == nullptr);
  }
  auto owned = py::reinterpret_steal<py::object>(result);
  if (owned) {
    notify_of_limit();
  }
  return owned.release().ptr();
}

thread_local bool is_inside = false;

PyObject* outermost_watcher(PyObject* /*module*/, PyObject* const* /*args*/, Py_ssize_t /*count*/) {
  return Py_NewRef(is_inside ? Py_None : state().watcher.ptr());
}

// The watcher hears of a thread's outermost module calls: before, and after one that returns.
[[gnu::hot]] PyObject* call_layer(PyObject* /*self*/, PyObject* const* args, std::size_t flags,
                                  PyObject* keywords) {
  const auto call = [&] { return call_in_range(args, PyVectorcall_NARGS(flags), keywords); };
  if (state().watcher.is_none() || is_inside) {
    return translate_errors(call);
  }
  is_inside = true;
  PyObject* returned = translate_errors([&]() -> PyObject* {
    const py::object watcher = state().watcher;
    find_or_resolve(args[0]);  // so that the watcher finds the module named
    const Py_ssize_t count = PyVectorcall_NARGS(flags);
    py::list positional;
    std::for_each(args + 1, args + count, [&](py::handle value) { positional.append(value); });
    py::dict named;
    for (Py_ssize_t at = 0; keywords != nullptr && at < PyTuple_GET_SIZE(keywords); ++at) {
      named[PyTuple_GET_ITEM(keywords, at)] = py::handle(args[count + at]);
    }
    watcher(py::handle(args[0]), positional, named);
    auto result = py::reinterpret_steal<py::object>(call());
    if (result) {
      watcher(py::handle(args[0]), py::none(), named);
    }
    return result.release().ptr();
  });
  is_inside = false;
  return returned;
}

// A built-in function would count against Python's recursion limit, once per nested module. An
// object with a vectorcall slot of its own does not.
py::object make_layer_call() {
  struct Callable {
    PyObject head;
    vectorcallfunc call;
  };
  static std::array<PyMemberDef, 2> offsets{
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Callable, call), READONLY, nullptr}, {}}};
  const py::object type = make_type(
      "torch_nvtx._core.LayerCall", sizeof(Callable),
      Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION, &PyBaseObject_Type,
      {{Py_tp_members, offsets.data()}, {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)}});
  py::object made = checked(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
  reinterpret_cast<Callable*>(made.ptr())->call = call_layer;
  return made;
}

// Whether nn.Module.__call__ is reading the slot, perhaps through the module's __getattribute__.
bool is_asked_by_module_call() {
  // The usual case. Asking for the frame would make Python build an object for it.
  if (PyEval_GetGlobals() == state().torch_globals.ptr()) {
    return true;
  }
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    PyCodeObject* raw_code = PyFrame_GetCode(raw);
    const py::object code = checked(reinterpret_cast<PyObject*>(raw_code));
    if (code.is(state().module_call_code)) {
      return true;
    }
    if (PyUnicode_CompareWithASCIIString(raw_code->co_name, "__getattribute__") != 0) {
      return false;
    }
    frame = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  return false;
}

[[gnu::hot]] PyObject* get_slot(PyObject* /*self*/, PyObject* module, PyObject* /*type*/) {
  // On the class it reads as it did before, so that TorchScript finds no property to compile.
  if (module == nullptr || module == Py_None) {
    Py_RETURN_NONE;
  }
  return translate_errors([module] {
    const State& all = state();
    const bool is_wanted = all.is_paused
                               ? !is_inside && !all.watcher.is_none()
                               : all.is_stale || all.is_adopting || find(module) != nullptr;
    if (is_wanted && is_asked_by_module_call()) {
      return PyMethod_New(all.call.ptr(), module);
    }
    PyObject* compiled = own_attribute(module, all.slot_name);
    return Py_NewRef(compiled != nullptr ? compiled : Py_None);
  });
}

// Module.compile() stores its result here.
int set_slot(PyObject* /*self*/, PyObject* module, PyObject* value) {
  const auto attributes =
      py::reinterpret_steal<py::object>(PyObject_GenericGetDict(module, nullptr));
  if (!attributes) {
    return -1;
  }
  PyObject* name = state().slot_name.ptr();
  if (value != nullptr) {
    return PyDict_SetItem(attributes.ptr(), name, value);
  }
  if (PyDict_GetItem(attributes.ptr(), name) == nullptr) {
    PyErr_SetObject(PyExc_AttributeError, name);
    return -1;
  }
  return PyDict_DelItem(attributes.ptr(), name);
}

// A subclass of property whose getter only Dynamo uses: it traces `fget`, while Python itself
// goes through the slots above.
py::object make_slot_type() {
  return make_type("torch_nvtx._core.CallSlot", 0, Py_TPFLAGS_BASETYPE, &PyProperty_Type,
                   {{Py_tp_descr_get, reinterpret_cast<void*>(get_slot)},
                    {Py_tp_descr_set, reinterpret_cast<void*>(set_slot)}});
}

}  // namespace

LabelRef label_of_layer(PyObject* module) {
  const Layer* layer = find_or_resolve(module);
  return layer != nullptr && layer->label != nullptr ? layer->label->share() : nullptr;
}

void bind_layers(py::module_& core) {
  state().call = make_layer_call();
  core.attr("CallSlot") = make_slot_type();
  core.def("connect_layers",
           [](py::object resolve, py::object set_eval_frame, py::object code, py::dict globals) {
             state().resolve = std::move(resolve);
             state().set_eval_frame = std::move(set_eval_frame);
             state().module_call_code = std::move(code);
             state().torch_globals = std::move(globals);
           });
  core.def("disconnect_layers", [] {
    State& all = state();
    all.resolve = py::none();
    all.is_stale = all.is_adopting = false;
    all.last_found = nullptr;
    all.by_hooks.clear();
    all.layers.clear();
  });
  add_fast_function<outermost_watcher>(core, "outermost_watcher");
  core.def("set_inside_call", [](bool is_so) { is_inside = is_so; });
  core.def("watch_layers", [](py::object watcher) { state().watcher = std::move(watcher); });
  core.def("assign_layer", &assign);
  core.def("forget_layer", [](std::uintptr_t address) {
    forget(reinterpret_cast<const PyObject*>(address));  // NOLINT(performance-no-int-to-ptr)
  });
  core.def("invalidate_layers", [] { state().is_stale = true; });
  core.def("adopt_layers", [](bool adopting) { state().is_adopting = adopting; });

  core.def("pause_layers", [](bool paused) { state().is_paused = paused; });
  // The same range in two halves, for public forward hooks.
  core.def("enter_layer", [](const py::object& module, const py::list& values) -> py::object {
    const Layer* layer = find_or_resolve(module.ptr());
    if (state().is_paused || layer == nullptr) {
      return py::none();
    }
    const auto token = enter_layer(RangeStack::of_this_thread(), *layer, [&] { return values; });
    return token ? py::object(py::make_tuple(token->thread, token->serial)) : py::none();
  });
  core.def("leave_layer", [](std::uint64_t thread, std::uint64_t serial) {
    leave(RangeStack::of_this_thread(), {thread, serial}, false);
  });
}

}  // namespace torch_nvtx
