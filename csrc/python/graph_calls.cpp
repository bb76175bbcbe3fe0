#include "python/graph_calls.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "nvtx/graph_cursor.h"
#include "python/c_api.h"
#include "python/layer_hook.h"
#include "python/scope.h"
#include "wire/texts.h"

namespace py = pybind11;

namespace torch_nvtx {
namespace {

// A graph may call an operator that runs another graph.
std::vector<Cursor>& cursors() {
  thread_local std::vector<Cursor> stack;
  return stack;
}

struct GraphCall {
  std::shared_ptr<Sites> sites = std::make_shared<Sites>();
  int shared = 0;
};

// Each item is a module, a Scope or None.
GraphCall make_call(const py::tuple& parents, const py::tuple& items, int shared) {
  GraphCall call;
  call.shared = shared;
  call.sites->reserve(items.size());
  auto* scope_type = reinterpret_cast<PyTypeObject*>(py::type::of<Scope>().ptr());
  for (const py::handle item : items) {
    const auto index = call.sites->size();
    Site& site = call.sites->emplace_back();
    site.parent = std::min(parents[index].cast<int>(), static_cast<int>(index) - 1);
    if (Py_IS_TYPE(item.ptr(), scope_type) != 0) {
      site.label = item.cast<const Scope&>().label().share();
    } else if (!item.is_none()) {
      site.label = label_of_layer(item.ptr());
    }
  }
  return call;
}

// The GIL guards these.
bool counts_operators = false;
int cursors_of_all_threads = 0;  // quicker to ask than a thread's own

// at(site, *fused), once per kernel.
PyObject* at_site(PyObject* /*self*/, PyObject* const* args, Py_ssize_t count) {
  if (cursors_of_all_threads == 0 || cursors().empty() || count == 0) {
    Py_RETURN_NONE;
  }
  thread_local std::vector<int> fused;
  const auto number = [](PyObject* value) { return static_cast<int>(PyLong_AsLong(value)); };
  return translate_errors([&]() -> PyObject* {
    fused.resize(static_cast<std::size_t>(count - 1));
    std::transform(args + 1, args + count, fused.begin(), number);
    cursors().back().move_to(number(args[0]), fused);
    if (counts_operators) {
      // A generated kernel is no operator, and tells nothing of its traffic.
      mark_text(wire::Meaning::kBytes, wire::bytes_text(wire::kUnknownBytes));
    }
    Py_RETURN_NONE;
  });
}

}  // namespace

void bind_graph_calls(py::module_& core) {
  py::class_<GraphCall>(core, "GraphCall")
      .def(py::init(&make_call))
      .def("has_ranges_from",
           [](const GraphCall& call, std::size_t first) {
             const auto begin = call.sites->begin();
             return std::any_of(
                 begin + static_cast<std::ptrdiff_t>(std::min(first, call.sites->size())),
                 call.sites->end(), [](const Site& site) { return site.label != nullptr; });
           })
      .def("begin", [](const GraphCall& call, bool is_backward) {
        cursors().emplace_back(call.sites, call.shared, is_backward);
        ++cursors_of_all_threads;
      });
  core.def("end_graph_call", [](bool failed) {
    if (!cursors().empty()) {
      cursors().back().finish(failed);
      cursors().pop_back();
      --cursors_of_all_threads;
    }
  });
  core.def("count_operators", [](bool is_wanted) { counts_operators = is_wanted; });
  core.def("template", [](const std::string& text) {
    if (counts_operators) {
      api().close(api().open_text(wire::Meaning::kOperator, text.data(), text.size()));
    }
  });
  core.def("leave_sites", [] {
    if (!cursors().empty()) {
      cursors().back().rest();
    }
  });
  add_fast_function<at_site>(core, "at");
}

}  // namespace torch_nvtx
