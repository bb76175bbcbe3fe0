// torch_nvtx._core. Python has checked every argument before it arrives here.
#include <pybind11/pybind11.h>

#include <utility>

#include "nvtx/public_api.h"
#include "nvtx/ranges.h"
#include "nvtx/scope.h"
#include "python/after_close.h"
#include "python/blocks.h"
#include "python/layer_hook.h"
#include "python/regions.h"
#include "python/text.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace torch_nvtx {
namespace {

Domain& to_domain(const py::object& name) {
  return name.is_none() ? Domain::unnamed() : Domain::named(to_text(name));
}

Category to_category(const py::object& category) {
  if (category.is_none()) {
    return {};
  }
  if (py::isinstance<py::str>(category)) {
    return to_text(category);
  }
  return category.cast<std::uint32_t>();
}

Payload to_payload(const py::object& payload) {
  if (payload.is_none()) {
    return {};
  }
  if (py::isinstance<py::float_>(payload)) {
    return payload.cast<double>();
  }
  if (payload < py::int_(0)) {
    return payload.cast<std::int64_t>();
  }
  return payload.cast<std::uint64_t>();
}

Scope make_scope(const py::str& message, const py::object& domain, const py::object& color,
                 const py::object& category, const py::object& payload, bool paired,
                 const py::object& gradient_message, const py::object& gradient_domain,
                 bool is_marker) {
  Style style;
  style.message = to_text(message);
  style.domain = &to_domain(domain);
  if (!color.is_none()) {
    style.color = color.cast<std::uint32_t>();
  }
  style.category = to_category(category);
  style.payload = to_payload(payload);
  style.paired = paired;
  if (!gradient_message.is_none()) {
    style.gradient_message = to_text(gradient_message);
  }
  if (!gradient_domain.is_none()) {
    style.gradient_domain = &to_domain(gradient_domain);
  }
  return {Label::make(std::move(style)), is_marker ? Kind::kMarker : Kind::kScoped};
}

void bind_ranges(py::module_& core) {
  py::class_<Scope>(core, "Scope")
      .def(py::init(&make_scope), "message"_a, "domain"_a = py::none(), "color"_a = py::none(),
           "category"_a = py::none(), "payload"_a = py::none(), "paired"_a = false,
           "gradient_message"_a = py::none(), "gradient_domain"_a = py::none(),
           "is_marker"_a = false)
      .def("enter", &Scope::enter)
      .def("leave",
           [](Scope& scope, bool failed) {
             const bool was_open = scope.leave(failed);
             notify_close();
             return was_open;
           })
      .def("has_company", &Scope::has_company)
      .def("push", [](const Scope& scope) { return push(scope.label()); })
      .def("start", [](const Scope& scope) { return start(scope.label()); })
      .def("mark", [](const Scope& scope) { emit_mark(scope.label()); });
  core.def("pop", [](const py::object& domain) {
    const int depth = pop(to_domain(domain));
    notify_close();
    return depth;
  });
  core.def("after_close", [](const py::object& callback) {
    Py_XDECREF(std::exchange(after_close, callback.is_none() ? nullptr : callback.inc_ref().ptr()));
  });
  core.def("end", [](std::uint64_t id) { return end(id); });
  core.def("close_markers", &close_markers);
  core.def("is_open", [](const py::str& message) { return is_open(to_text(message)); });
  core.def("state_fact", [](const py::str& text) { state_fact(to_text(text)); });
  core.def("name_thread", [](const py::str& name) { name_this_thread(to_text(name)); });
  core.def("disable", &disable);
  core.def("disabled", &disabled);
  core.def("tool_attached", &tool_attached);
  core.attr("api") = py::capsule(&api(), "torch_nvtx._core.api");
}

}  // namespace
}  // namespace torch_nvtx

const TorchNvtxApiV1* torch_nvtx_api_v1() { return torch_nvtx::public_api(); }

PYBIND11_MODULE(_core, core) {
  torch_nvtx::bind_ranges(core);
  torch_nvtx::bind_blocks(core);
  torch_nvtx::bind_layers(core);
  torch_nvtx::bind_regions(core);
}
