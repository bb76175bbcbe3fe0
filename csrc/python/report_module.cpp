// torch_nvtx.report._match. Rows arrive as the tuples that sqlite3 returns, so any field may be
// None, or of another type in a damaged file.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "python/report_results.h"
#include "python/report_traces.h"
#include "report/classify.h"
#include "report/graphs.h"
#include "report/json_array.h"

namespace py = pybind11;

namespace torch_nvtx::report {
namespace {

constexpr std::int64_t kMark = 34;  // nsys's event type

class Fields {
 public:
  Fields(py::handle row, Py_ssize_t size) : row_(row.ptr()) {
    if (!PyTuple_Check(row_) || PyTuple_GET_SIZE(row_) != size) {
      throw py::type_error("a row must be a tuple of " + std::to_string(size) + " fields");
    }
  }

  [[nodiscard]] PyObject* operator[](Py_ssize_t index) const {
    return PyTuple_GET_ITEM(row_, index);
  }

  // Wraps around, since SQLite stores unsigned numbers signed.
  [[nodiscard]] std::optional<std::int64_t> number(Py_ssize_t index) const {
    PyObject* field = (*this)[index];
    if (field == Py_None) {
      return std::nullopt;
    }
    if (!PyLong_Check(field)) {
      throw BadProfile("it holds something else where a whole number belongs");
    }
    return static_cast<std::int64_t>(PyLong_AsUnsignedLongLongMask(field));
  }

  [[nodiscard]] std::int64_t or_zero(Py_ssize_t index) const { return number(index).value_or(0); }
  [[nodiscard]] std::uint64_t id(Py_ssize_t index) const {
    return static_cast<std::uint64_t>(or_zero(index));
  }

 private:
  PyObject* row_;
};

class Matcher {
 public:
  void begin_file(std::optional<Time> recording_end) {
    timeline_.begin_file(recording_end);
    table_.clear();
  }

  void add_strings(const py::list& rows) {
    for (const py::handle row : rows) {
      const Fields fields(row, 2);
      table_[fields.or_zero(0)] = timeline_.strings.intern(text(fields, 1));
    }
  }

  void name_domains(const py::list& rows) {
    for (const py::handle row : rows) {
      const Fields fields(row, 3);
      timeline_.name_domain(fields.id(0), fields.or_zero(1), text(fields, 2));
    }
  }

  void name_categories(const py::list& rows) {
    for (const py::handle row : rows) {
      const Fields fields(row, 4);
      timeline_.name_category(fields.id(0), fields.or_zero(1),
                              static_cast<std::uint32_t>(fields.id(3)), text(fields, 2));
    }
  }

  // Those that the file which was read last has stated, each with its process.
  py::list take_facts() {
    py::list facts;
    for (; next_with_facts_ < timeline_.processes.size(); ++next_with_facts_) {
      Process& process = timeline_.processes[next_with_facts_];
      for (const std::string& text : std::exchange(process.facts, {})) {
        facts.append(py::make_tuple(process.id, py::bytes(text)));
      }
    }
    return facts;
  }

  void name_autograd_thread(std::int64_t thread) {
    timeline_.name_autograd_thread(static_cast<std::uint64_t>(thread));
  }

  void add_events(const py::list& rows) {
    for (const py::handle row : rows) {
      const Fields fields(row, 8);
      const Event event{fields.or_zero(1), fields.number(2),
                        fields.id(3),      fields.or_zero(4),
                        text(fields, 5),   static_cast<std::uint32_t>(fields.id(6)),
                        fields.number(7)};
      if (fields.or_zero(0) == kMark) {
        timeline_.add_mark(event);
      } else {
        timeline_.add_range(event);
      }
    }
  }

  void add_launches(const py::list& rows) {
    for (const py::handle row : rows) {
      const Fields fields(row, 5);
      if (const auto correlation = fields.number(1)) {
        timeline_.add_launch(fields.id(0), *correlation, fields.or_zero(2));
      }
      if (const std::string_view name = text(fields, 4); !name.empty()) {
        timeline_.add_wait(fields.id(0), fields.or_zero(1), fields.or_zero(2), fields.or_zero(3),
                           name);
      }
    }
  }

  void add_graph_nodes(const py::list& rows) {
    for (const py::handle row : rows) {
      const Fields fields(row, 4);
      timeline_.add_graph_node(fields.id(0), fields.or_zero(1), fields.or_zero(2),
                               fields.number(3));
    }
  }

  void add_work(const py::list& rows, bool is_copy) {
    for (const py::handle row : rows) {
      const Fields fields(row, 8);
      Work work;
      work.start = fields.or_zero(2);
      work.end = fields.or_zero(3);
      work.name = name(fields, 4);
      work.device = fields.or_zero(6);
      work.stream = fields.or_zero(7);
      work.is_copy = is_copy;
      timeline_.add_work(fields.id(0), fields.number(1), work, fields.number(5));
    }
  }

  std::unique_ptr<TraceReader> begin_trace(bool from_recorder) {
    return from_recorder ? read_recorder_trace(timeline_) : read_torch_trace(timeline_);
  }

  // `price` gets a signature, and returns the fields of its Cost.
  void price_operations(const py::function& price) {
    for (auto& [signature, cost] : timeline_.costs) {
      const auto [status, flops, type, bytes, name] =
          price(py::bytes(timeline_.strings[signature]))
              .cast<std::tuple<int, double, std::size_t, std::int64_t, std::string>>();
      cost = {static_cast<Cost::Status>(status), flops, type, bytes,
              timeline_.strings.intern(name)};
    }
  }

  py::list finish() {
    py::list found;
    for (Index index = 0; index < timeline_.processes.size(); ++index) {
      Process& process = timeline_.processes[index];
      if (!process.ranges.empty() || !process.work.empty()) {
        classify(timeline_, process);
        find_captured_ranges(timeline_, process);
        found.append(py::make_tuple(index, process.file, process.id, runs_a_model(process)));
      }
    }
    return found;
  }

  py::dict match(const std::vector<Index>& processes, bool operators, bool whole) const {
    for (const Index index : processes) {
      if (index >= timeline_.processes.size()) {
        throw py::index_error("no such process");
      }
    }
    return match_rank(timeline_, processes, operators, whole);
  }

 private:
  // A text is bytes, or its number in the file's table of strings.
  [[nodiscard]] std::string_view text(const Fields& fields, Py_ssize_t index) const {
    if (PyObject* field = fields[index]; PyBytes_Check(field)) {
      return {PyBytes_AS_STRING(field), static_cast<std::size_t>(PyBytes_GET_SIZE(field))};
    }
    const Index found = listed(fields, index);
    return found != kNone ? timeline_.strings[found] : std::string_view();
  }

  [[nodiscard]] Index listed(const Fields& fields, Py_ssize_t index) const {
    const auto number = PyBytes_Check(fields[index]) ? std::nullopt : fields.number(index);
    const auto found = number ? table_.find(*number) : table_.end();
    return found != table_.end() ? found->second : kNone;
  }

  Index name(const Fields& fields, Py_ssize_t index) {
    const Index found = listed(fields, index);
    return found != kNone ? found : timeline_.strings.intern(text(fields, index));
  }

  Timeline timeline_;
  std::size_t next_with_facts_ = 0;  // a process
  std::unordered_map<std::int64_t, Index> table_;
};

}  // namespace
}  // namespace torch_nvtx::report

PYBIND11_MODULE(_match, module) {
  using namespace torch_nvtx::report;
  py::register_local_exception<BadProfile>(module, "BadProfile");
  py::register_local_exception<BadEvent>(module, "BadEvent");
  module.attr("TOP_KERNELS") = kTopKernels;
  module.attr("TORCH_TRACE_PROCESS") = kTorchTraceProcess;
  module.def("find_cut", [](const py::bytes& text) {
    const Cut cut = find_cut(text);
    return std::pair(cut.items_end, cut.array_end);
  });
  py::class_<TraceReader>(module, "TraceReader")
      .def("add", &TraceReader::add)
      .def("finish", &TraceReader::finish)
      .def("count", &TraceReader::count);
  py::class_<Matcher>(module, "Matcher")
      .def(py::init())
      .def("begin_file", &Matcher::begin_file)
      .def("add_strings", &Matcher::add_strings)
      .def("name_domains", &Matcher::name_domains)
      .def("name_categories", &Matcher::name_categories)
      .def("take_facts", &Matcher::take_facts)
      .def("name_autograd_thread", &Matcher::name_autograd_thread)
      .def("add_events", &Matcher::add_events)
      .def("add_launches", &Matcher::add_launches)
      .def("add_graph_nodes", &Matcher::add_graph_nodes)
      .def("add_work", &Matcher::add_work)
      .def("begin_trace", &Matcher::begin_trace, py::keep_alive<0, 1>())
      .def("price_operations", &Matcher::price_operations)
      .def("finish", &Matcher::finish)
      .def("match", &Matcher::match);
}
