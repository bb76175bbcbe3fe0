// The bindings of the torch-bound part. _toolchain/build.py compiles it against the running torch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include <string>
#include <unordered_set>
#include <vector>

#include "autograd/backward.h"
#include "autograd/collectives.h"
#include "autograd/copies.h"
#include "autograd/core.h"
#include "autograd/markers.h"
#include "autograd/memory.h"
#include "autograd/operators.h"
#include "autograd/profiler.h"
#include "autograd/signatures.h"

namespace py = pybind11;

namespace torch_nvtx {
namespace {

// Also ends the walk through a container that holds itself.
constexpr int kMaxNesting = 4;

void collect_tensors(py::handle value, int depth, std::vector<at::Tensor>& tensors) {
  PyObject* object = value.ptr();
  if (THPVariable_Check(object)) {
    tensors.push_back(THPVariable_Unpack(object));
  } else if (depth > kMaxNesting) {
    return;
  } else if (PyDict_Check(object)) {
    for (const auto& item : py::reinterpret_borrow<py::dict>(value)) {
      collect_tensors(item.second, depth + 1, tensors);
    }
  } else if (PyList_Check(object) || PyTuple_Check(object)) {
    // By index, so that no __iter__ of the user's runs.
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(object); ++index) {
      collect_tensors(PySequence_Fast_GET_ITEM(object, index), depth + 1, tensors);
    }
  }
}

// Each once, so that a tensor that is passed twice gets one marker.
template <void (*kMark)(const at::Tensor&)>
void mark_all(py::handle value) {
  std::vector<at::Tensor> tensors;
  collect_tensors(value, 0, tensors);
  std::unordered_set<const void*> seen;
  for (const at::Tensor& tensor : tensors) {
    if (seen.insert(tensor.unsafeGetTensorImpl()).second) {
      kMark(tensor);
    }
  }
}

std::string describe_inputs(const py::list& values) {
  std::vector<at::Tensor> tensors;
  collect_tensors(values, 0, tensors);
  return describe_sizes(tensors, "null");
}

void mark_held(int holder, const py::list& values) {
  std::vector<at::Tensor> tensors;
  collect_tensors(values, 0, tensors);
  mark_holder(holder, tensors);
}

void connect() {
  core = static_cast<const TorchNvtxApi*>(PyCapsule_Import("torch_nvtx._core.api", 0));
  if (core == nullptr) {
    throw py::error_already_set();
  }
  if (core->version != kTorchNvtxApiVersion) {
    throw py::import_error("torch_nvtx._core does not match its sources; reinstall torch_nvtx");
  }
}

void start() {
  start_marking_collectives();
  start_marking_copies();
}

}  // namespace
}  // namespace torch_nvtx

PYBIND11_MODULE(_autograd, module) {
  module.def("connect", &torch_nvtx::connect);
  module.def("start", &torch_nvtx::start);
  module.def("stop", &torch_nvtx::stop_marking_collectives);
  module.def("start_following_autograd", &torch_nvtx::start_following_autograd);
  module.def("stop_following_autograd", &torch_nvtx::stop_following_autograd);
  module.def("surround_whole_nodes", &torch_nvtx::surround_whole_nodes);
  module.def("start_annotating", &torch_nvtx::start_annotating);
  module.def("hear_record_function", &torch_nvtx::hear_record_function);
  module.def("start_signatures", &torch_nvtx::start_signatures);
  module.def("stop_signatures", &torch_nvtx::stop_signatures);
  module.def("start_listening_to_memory", &torch_nvtx::start_listening_to_memory);
  module.def("stop_listening_to_memory", &torch_nvtx::stop_listening_to_memory);
  module.def("listen_to_this_thread", &torch_nvtx::listen_to_this_thread);
  module.def("take_custom_signatures", &torch_nvtx::take_custom_signatures);
  module.def("hide_memory_listener", &torch_nvtx::hide_memory_listener);
  module.def("mark_memory_events", &torch_nvtx::mark_memory_events);
  module.def("mark_holder", &torch_nvtx::mark_held);
  module.def("mark_start", &torch_nvtx::mark_all<torch_nvtx::mark_start>);
  module.def("mark_end", &torch_nvtx::mark_all<torch_nvtx::mark_end>);
  module.def("describe_inputs", &torch_nvtx::describe_inputs);
  module.def("start_operator_ranges", &torch_nvtx::start_operator_ranges);
  module.def("stop_operator_ranges", &torch_nvtx::stop_operator_ranges);
}
