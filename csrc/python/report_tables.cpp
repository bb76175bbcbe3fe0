// Gives Python a rank's events one by one, as columns. Times and ids are arrays of 64 bits, and the
// other columns are lists that share their objects, so an event takes about 80 bytes.
#include <pybind11/stl.h>

#include <cstdint>
#include <vector>

#include "python/report_rank.h"

namespace py = pybind11;

namespace torch_nvtx::report {
namespace {

Index thread_of(const Work& work) { return work.launch.thread; }
Index thread_of(const Point& call) { return call.thread; }
Index thread_of(const Visit& visit) { return visit.thread; }

template <typename Event>
class Exporter {
 public:
  template <typename Filter>
  Exporter(RankEvents& self, const std::vector<Event>& events, Filter is_wanted) {
    for (const Event& event : events) {
      if (is_wanted(event)) {
        chosen_.push_back(&event);
      }
    }
    const Coverage& coverage = self.rank.coverage;
    const Placement& placement = self.rank.placement;
    std::vector<py::object> numbers;
    numbers.reserve(coverage.steps.size());
    for (const Step& step : coverage.steps) {
      numbers.push_back(py::int_(step.number));
    }
    objects("step", [&](const Event& event) {
      const Index step = coverage.step_of(event.part);
      return step < numbers.size() ? numbers[step] : py::none();
    });
    py::object outside = py::str("outside");
    objects("kind", [&](const Event& event) -> py::object {
      const Index kind = placement.cell_at(event.place).kind;
      if (coverage.outside != kNone && kind == coverage.kind_of(coverage.outside)) {
        return outside;
      }
      return self.text(coverage.kinds.empty() ? kNone : coverage.kinds[kind].name);
    });
    objects("row", [&](const Event& event) {
      const Row* row = placement.row_at(event.place);
      return self.text(row != nullptr ? row->name : kNone);
    });
    objects("phase", [&](const Event& event) {
      const Cell& cell = placement.cell_at(event.place);
      const Index thread = thread_of(event);
      const bool is_autograds = thread != kNone && self.rank.events.threads[thread].is_autograd;
      const Phase phase = is_autograds && cell.phase == kForward ? kBackward : cell.phase;
      return cell.row != kNone ? name_in(kPhases, phase) : py::none();
    });
  }

  template <typename ValueOf>
  void objects(const char* name, ValueOf value_of) {
    py::list list(chosen_.size());
    for (std::size_t at = 0; at < chosen_.size(); ++at) {
      list[at] = value_of(*chosen_[at]);
    }
    columns[name] = list;
  }

  template <typename ValueOf>
  void numbers(const char* name, ValueOf value_of) {
    std::vector<std::int64_t> values;
    values.reserve(chosen_.size());
    for (const Event* event : chosen_) {
      values.push_back(value_of(*event));
    }
    const py::bytes bytes(reinterpret_cast<const char*>(values.data()),
                          values.size() * sizeof(std::int64_t));
    columns[name] = py::module_::import("array").attr("array")("q", bytes);
  }

  py::dict columns;

 private:
  std::vector<const Event*> chosen_;
};

py::dict export_work(RankEvents& self) {
  Exporter table(self, self.rank.coverage.work, [](const Work& /*work*/) { return true; });
  table.numbers("start_ns", [](const Work& work) { return work.start; });
  table.numbers("end_ns", [](const Work& work) { return work.end; });
  table.objects("name", [&self](const Work& work) { return self.text(work.name); });
  table.objects("kernel_class",
                [](const Work& w) { return name_in(kKernelClasses, w.kernel_class); });
  table.numbers("device", [](const Work& work) { return work.device; });
  table.numbers("stream", [](const Work& work) { return work.stream; });
  return table.columns;
}

py::dict export_ranges(RankEvents& self) {
  const Placement& placement = self.rank.placement;
  Exporter table(self, placement.visits, [](const Visit& v) { return v.kind != Visit::kPause; });
  table.numbers("start_ns", [](const Visit& visit) { return visit.span.start; });
  table.numbers("end_ns", [](const Visit& visit) { return visit.span.end; });
  table.columns["name"] = table.columns["row"].attr("copy")();
  table.objects("domain",
                [&](const Visit& v) { return self.text(placement.row_at(v.place)->domain); });
  table.numbers("thread", [](const Visit& visit) { return visit.thread; });
  return table.columns;
}

py::dict export_calls(RankEvents& self) {
  Exporter table(self, self.rank.coverage.points,
                 [](const Point& p) { return p.kind == Point::kCall; });
  table.numbers("start_ns", [](const Point& call) { return call.time; });
  table.numbers("end_ns", [](const Point& call) { return call.end; });
  table.objects("name",
                [&self](const Point& call) { return self.text(static_cast<Index>(call.value)); });
  table.numbers("thread", [](const Point& call) { return call.thread; });
  return table.columns;
}

}  // namespace

py::dict export_table(RankEvents& self, const std::string& name) {
  static const std::map<std::string, py::dict (*)(RankEvents&)> kExporters{
      {"work", export_work}, {"ranges", export_ranges}, {"calls", export_calls}};
  return kExporters.at(name)(self);
}

}  // namespace torch_nvtx::report
