#include "python/report_replay.h"

#include <pybind11/stl.h>

#include <cmath>
#include <cstring>
#include <future>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "python/report_rank.h"
#include "report/replay/build.h"
#include "report/replay/job.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace torch_nvtx::report {
namespace {

// It is worked out on a thread of its own, while Python asks for the rank's sums.
class Dependencies {
 public:
  Dependencies(RankEvents& events, std::vector<float> rows, const std::array<float, 8>& classes)
      : events_(&events) {
    const py::gil_scoped_release others_may_run;
    auto idle = std::async([&events] { events.rank.idle(); });
    events.rank.stopwatch();
    idle.get();
    events.rank.lines();
    found_ = std::async([&rank = events.rank, factors = Factors{std::move(rows), classes}] {
      return analyze_dependencies(rank, factors);
    });
  }

  [[nodiscard]] const RankGraph& get() const {
    const py::gil_scoped_release others_may_run;
    return found_.get();
  }

  [[nodiscard]] py::list collectives() const {
    const RankGraph& found = get();
    py::list list;
    for (std::size_t at = 0; at < found.collectives.size(); ++at) {
      const auto [span, group, kernel] = found.collectives[at];
      const Index kind = found.graph->collectives[at].kind;
      list.append(py::make_tuple(span.end, span.end - span.start, found.critical_of_collectives[at],
                                 events_->text(group), events_->text(kernel),
                                 kind != kNone ? std::optional(kind) : std::nullopt));
    }
    return list;
  }

  [[nodiscard]] py::list costly_lines() const {
    py::list list;
    for (const Index text : get().costly_lines) {
      list.append(events_->text(text));
    }
    return list;
  }

 private:
  RankEvents* events_;
  std::shared_future<RankGraph> found_;
};

template <typename Item>
py::bytes bytes_of(const std::vector<Item>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)};
}

template <typename Item>
void fill(std::vector<Item>& items, const py::handle bytes) {
  const auto text = bytes.cast<std::string_view>();
  items.resize(text.size() / sizeof(Item));
  std::copy_n(text.begin(), items.size() * sizeof(Item), reinterpret_cast<char*>(items.data()));
}

// Only for the way from a worker, which runs the same build. It is no stored format.
auto pickling() {
  return py::pickle(
      [](const Graph& graph) {
        return py::make_tuple(bytes_of(graph.nodes), bytes_of(graph.periods),
                              bytes_of(graph.collectives), graph.lanes, graph.kinds);
      },
      [](const py::tuple& state) {
        auto graph = std::make_shared<Graph>();
        fill(graph->nodes, state[0]);
        fill(graph->periods, state[1]);
        fill(graph->collectives, state[2]);
        graph->lanes = state[3].cast<Index>();
        graph->kinds = state[4].cast<Index>();
        return graph;
      });
}

Job make_job(std::vector<std::shared_ptr<Graph>> graphs,
             const std::vector<std::vector<std::tuple<Index, Index, Time>>>& meetings) {
  std::vector<std::vector<Seat>> all;
  for (const auto& meeting : meetings) {
    auto& seats = all.emplace_back();
    for (const auto& [rank, collective, wait] : meeting) {
      seats.push_back({rank, collective, wait});
    }
  }
  return {std::move(graphs), std::move(all)};
}

auto replay(const Job& job, std::uint16_t without, bool uses_factors,
            const std::array<double, 3>& by_precision, const std::vector<std::uint8_t>& lines,
            bool with_path) {
  const Change change{
      without, uses_factors, {by_precision[0], by_precision[1], by_precision[2], 1}, lines};
  std::vector<std::vector<std::tuple<Time, Time, PathSplit>>> found;
  for (const auto& outcomes : job.replay(change, with_path)) {
    auto& own = found.emplace_back();
    for (const Outcome& outcome : outcomes) {
      own.emplace_back(outcome.time, outcome.lateness, outcome.path);
    }
  }
  return found;
}

}  // namespace

void bind_replay(py::module_& module) {
  module.attr("CAUSES") = py::dict(
      "data"_a = kData, "syncs"_a = kSyncs, "launches"_a = kLaunches, "copies"_a = kHostCopies,
      "comm"_a = kCommunication, "recompute"_a = kRecomputing, "stragglers"_a = kStragglers,
      "all copies"_a = kAnyCopies, "transfers"_a = kTransfers, "gc"_a = kCollecting);
  py::class_<Graph, std::shared_ptr<Graph>>(module, "Graph")
      .def("__len__", [](const Graph& graph) { return graph.nodes.size(); })
      .def(pickling());
  py::class_<Dependencies>(module, "Dependencies")
      .def(py::init<RankEvents&, std::vector<float>, const std::array<float, 8>&>(),
           py::keep_alive<1, 2>())
      .def("graph", [](const Dependencies& self) { return self.get().graph; })
      .def("critical_by_cell", [](const Dependencies& self) { return self.get().critical_by_cell; })
      .def("critical_by_kind", [](const Dependencies& self) { return self.get().critical_by_kind; })
      .def("inferred", [](const Dependencies& self) { return self.get().inferred; })
      .def("costly_lines", &Dependencies::costly_lines)
      .def("collectives", &Dependencies::collectives);
  py::class_<Job>(module, "Job")
      .def(py::init(&make_job))
      .def("replay", replay, py::call_guard<py::gil_scoped_release>());
}

}  // namespace torch_nvtx::report
