// torch_nvtx._core. Python has checked every argument before it arrives here.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <utility>

#include "nvtx/call_table.h"
#include "nvtx/nvtx_sink.h"
#include "nvtx/profiler_sink.h"
#include "nvtx/public_api.h"
#include "nvtx/ranges.h"
#include "python/annotations.h"
#include "python/blocks.h"
#include "python/captures.h"
#include "python/frames.h"
#include "python/graph_calls.h"
#include "python/layer_hook.h"
#include "python/listeners.h"
#include "python/sampling.h"
#include "python/scope.h"
#include "python/step_count.h"
#include "python/termination.h"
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

Scope make_own_scope(wire::Meaning meaning, const py::object& message, const py::object& payload) {
  Style style =
      own_style(meaning, message.is_none() ? wire::describe(meaning).name : to_text(message));
  style.payload = to_payload(payload);
  return {Label::make(std::move(style)), Kind::kScoped};
}

void bind_ranges(py::module_& core) {
  py::enum_<wire::Meaning>(core, "Meaning")
      .value("LAYER", wire::Meaning::kLayerForward)
      .value("COMMUNICATION", wire::Meaning::kCommunication)
      .value("STEP", wire::Meaning::kStep)
      .value("STEP_PART", wire::Meaning::kStepPart)
      .value("EPOCH", wire::Meaning::kEpoch)
      .value("WINDOW", wire::Meaning::kWindow)
      .value("OWN_WAIT", wire::Meaning::kOwnWait)
      .value("VERDICT", wire::Meaning::kVerdict)
      .value("RECOMPILATION", wire::Meaning::kRecompilation);
  core.def("own_scope", &make_own_scope, "meaning"_a, "message"_a = py::none(),
           "payload"_a = py::none());
  py::class_<Scope>(core, "Scope")
      .def(py::init(&make_scope), "message"_a, "domain"_a = py::none(), "color"_a = py::none(),
           "category"_a = py::none(), "payload"_a = py::none(), "paired"_a = false,
           "gradient_message"_a = py::none(), "gradient_domain"_a = py::none(),
           "is_marker"_a = false)
      .def("enter", &Scope::enter)
      .def("leave", &Scope::leave)
      .def("has_open_user_range", &Scope::has_open_user_range)
      .def("push",
           [](const Scope& scope) {
             RangeStack& stack = RangeStack::of_this_thread();
             last_serial_before_switch(stack);
             return push(stack, scope.label());
           })
      .def("start", [](const Scope& scope) { return start(scope.label()); })
      .def("mark", [](const Scope& scope) {
        emit_mark(scope.label());
        notify_of_limit();
      });
  core.def("pop", [](const py::object& domain) {
    RangeStack& stack = RangeStack::of_this_thread();
    const auto pushed = last_pushed(stack, to_domain(domain));
    if (!pushed) {
      return -1;
    }
    close_and_notify(stack, pushed->token, [&stack, token = pushed->token] { stack.close(token); });
    return pushed->depth;
  });
  core.def("end", [](std::uint64_t id) {
    const bool was_open = end(id);
    notify_of_limit();
    return was_open;
  });
  core.def("close_markers", &close_markers);
  core.def("forget_calls", &call_table::clear);
  core.def("is_open", [](const py::str& message) { return is_open(to_text(message)); });
}

template <PyObject** kListener>
void set_listener(const py::object& listener) {
  Py_XDECREF(std::exchange(*kListener, listener.is_none() ? nullptr : listener.inc_ref().ptr()));
}

void bind_session(py::module_& core) {
  py::class_<Sink>(core, "Sink")
      .def("state_fact", [](Sink& sink, const py::str& text) { sink.state_fact(to_text(text)); })
      .def("name_this_thread",
           [](Sink& sink, const py::str& name) { sink.name_this_thread(to_text(name)); });
  core.def("nvtx_is_disabled", &nvtx_is_disabled);
  core.def("nvtx_sink", &nvtx_sink, py::return_value_policy::reference);
  core.def("profiler_sink", &profiler_sink, py::return_value_policy::reference);
  core.def("set_sink", [](Sink* sink) { current_sink = sink; });
  core.def("set_close_listener", &set_listener<&close_listener>);
  core.def("set_task_switch_listener", &set_listener<&task_switch_listener>);
  core.def("set_limit_listener", &set_listener<&limit_listener>);
  using Pair = std::pair<std::int64_t, std::int64_t>;
  core.def("start_budget", [](Pair soft, Pair hard, std::int64_t bytes_per_event) {
    budget.start({soft.first, soft.second}, {hard.first, hard.second}, bytes_per_event);
  });
  core.def("stop_budget", [] {
    const Amount used = budget.stop();
    return Pair(used.events, used.bytes);
  });
  core.def("has_sink", [] { return current_sink != nullptr; });
  core.attr("api") = py::capsule(&api(), "torch_nvtx._core.api");
}

}  // namespace
}  // namespace torch_nvtx

const TorchNvtxApiV1* torch_nvtx_api_v1() { return torch_nvtx::public_api(); }

PYBIND11_MODULE(_core, core) {
  torch_nvtx::bind_session(core);
  torch_nvtx::bind_ranges(core);
  torch_nvtx::bind_annotations(core);
  torch_nvtx::bind_blocks(core);
  torch_nvtx::bind_layers(core);
  torch_nvtx::bind_graph_calls(core);
  torch_nvtx::bind_captures(core);
  torch_nvtx::bind_frames(core);
  torch_nvtx::bind_termination(core);
  torch_nvtx::bind_sampling(core);
  torch_nvtx::bind_step_count(core);
}
