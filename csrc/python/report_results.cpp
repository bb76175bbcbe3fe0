// Turns what was matched for one rank into Python's tuples and dictionaries.
#include "python/report_results.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_map>
#include <utility>

#include "report/attribute.h"
#include "report/timing.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace torch_nvtx::report {
namespace {

std::optional<Index> if_any(Index index) {
  return index != kNone ? std::optional(index) : std::nullopt;
}

class Describer {
 public:
  Describer(const Timeline& timeline, const Coverage& coverage, const Attribution& found)
      : strings_(timeline.strings),
        coverage_(coverage),
        found_(found),
        stopwatch_(timeline, coverage) {}

  py::object text(Index index) {
    py::object& decoded = texts_[index];
    if (!decoded) {
      decoded = py::bytes(strings_[index]).attr("decode")("utf-8", "replace");
    }
    return decoded;
  }

  // The figures of one kind of step, or with kNone of all together.
  py::dict figures(Index kind) {
    py::dict cells;
    for (Index index = 0; index < found_.tree.rows.size(); ++index) {
      const auto& phases = found_.tree.rows[index].phases;
      const auto described =
          py::make_tuple(cell(phases[kForward], kind), cell(phases[kRecompute], kind),
                         cell(phases[kBackward], kind));
      if (std::any_of(described.begin(), described.end(), [](auto c) { return !c.is_none(); })) {
        cells[py::int_(index)] = described;
      }
    }
    Causes model;
    for (const auto& [each, causes] : found_.causes.of_model) {
      if (kind == kNone || kind == each) {
        model.add(causes);
      }
    }
    const Timing timing = stopwatch_.measure(kind);
    py::list devices;
    for (const DeviceTime& device : timing.devices) {
      devices.append(py::make_tuple(device.id, device.busy, timing.watched - device.busy,
                                    device.copying, device.streams, device.communicating));
    }
    return py::dict("cells"_a = cells, "everything"_a = cell(found_.everything, kind),
                    "unattributed"_a = cell(found_.unattributed, kind), "step_ns"_a = timing.steps,
                    "wall"_a = timing.wall, "idle"_a = timing.idle,
                    "idle_for_data"_a = timing.idle_for_data,
                    "idle_for_launches"_a = timing.idle_for_launches, "devices"_a = devices,
                    "model"_a = describe(model), "memory"_a = memory(kind));
  }

 private:
  py::object cell(const CellsByKind& cells, Index kind) {
    if (kind == kNone && cells.size() > 1) {
      Cell sum;
      for (const auto& [each, cell] : cells) {
        sum.add(cell);
      }
      return describe(sum, 0);  // unlike steps have no one deviation
    }
    const auto found = kind == kNone ? cells.begin() : cells.find(kind);
    if (found == cells.end()) {
      return py::none();
    }
    return describe(found->second, coverage_.steps > 0 ? coverage_.kinds[found->first].steps : 0);
  }

  py::tuple describe(const Cell& cell, std::size_t steps) {
    return py::make_tuple(cell.calls, describe(cell.cpu, steps), describe(cell.gpu, steps),
                          cell.gpu_ops, top(cell.kernels), top(cell.own_kernels), cell.gpu_copies,
                          cell.gpu_own_by_engine, describe(cell.causes));
  }

  static py::tuple describe(const Causes& causes) {
    return py::make_tuple(causes.flops, causes.has_unreadable_flops, causes.uncounted,
                          causes.has_unknown_bytes ? std::nullopt : std::optional(causes.bytes),
                          causes.waits, causes.waiting, causes.idle, causes.own_idle_for_launches,
                          causes.own_idle_after_waits, causes.memory_kept, causes.memory_peak);
  }

  py::object memory(Index kind) {
    const auto peak = find_peak(coverage_.memory, found_.causes.memory_places, kind);
    if (!peak) {
      return py::none();
    }
    py::list levels;
    for (const auto& [time, bytes, row] : peak->levels) {
      levels.append(py::make_tuple(time, bytes, if_any(row)));
    }
    return py::dict("peak"_a = peak->bytes, "refused"_a = peak->refused,
                    "row"_a = if_any(peak->row),
                    "held"_a = peak->has_holders ? py::cast(peak->held) : py::none(),
                    "by_row"_a = peak->by_row, "levels"_a = levels);
  }

  static py::tuple describe(const Measure& measure, std::size_t steps) {
    const auto deviation =
        steps > 1 ? std::optional(std::llround(measure.deviation(steps))) : std::nullopt;
    return py::make_tuple(measure.total(), measure.own, measure.communication,
                          measure.own_communication, deviation);
  }

  py::list top(const Kernels& by_name) {
    std::vector<std::pair<Index, Kernel>> kernels(by_name.begin(), by_name.end());
    std::sort(kernels.begin(), kernels.end(), [](const auto& a, const auto& b) {
      return a.second.time != b.second.time ? a.second.time > b.second.time : a.first < b.first;
    });
    kernels.resize(std::min(kernels.size(), kTopKernels));
    py::list list;
    for (const auto& [name, kernel] : kernels) {
      list.append(py::make_tuple(text(name), kernel.calls, kernel.time));
    }
    return list;
  }

  const Strings& strings_;
  const Coverage& coverage_;
  const Attribution& found_;
  Stopwatch stopwatch_;
  std::unordered_map<Index, py::object> texts_;
};

}  // namespace

py::dict match_rank(const Timeline& timeline, const std::vector<Index>& processes, bool operators,
                    bool whole) {
  const Coverage coverage = choose_coverage(timeline, processes, whole);
  const auto is_operator = [](const Range& range) {
    return range.role == Role::kOperator || range.role == Role::kEngine;
  };
  operators |= std::all_of(coverage.ranges.begin(), coverage.ranges.end(), is_operator);
  const Attribution found = attribute(timeline, coverage, operators);
  Describer describer(timeline, coverage, found);

  py::list rows;
  for (const Row& row : found.tree.rows) {
    const py::object shapes = row.shapes != kNone ? describer.text(row.shapes) : py::none();
    rows.append(py::make_tuple(if_any(row.parent), describer.text(row.domain),
                               describer.text(row.name), row.role == Role::kPlain, shapes));
  }
  const py::dict all = describer.figures(kNone);
  py::list kinds;
  for (Index index = 0; index < coverage.kinds.size(); ++index) {
    const StepKind& kind = coverage.kinds[index];
    kinds.append(py::make_tuple(describer.text(kind.name), kind.is_found, kind.has_backward,
                                coverage.kinds.size() > 1 ? describer.figures(index) : all));
  }
  py::list uncounted;
  for (const auto& [name, time] : found.causes.uncounted) {
    uncounted.append(py::make_tuple(describer.text(name), time));
  }
  const auto has_waits = [&timeline](Index process) {
    return timeline.processes[process].details.has_names_of_calls;
  };
  const auto has_whole_replays = [&timeline](Index index) {
    const Process& process = timeline.processes[index];
    return process.has_graph_launches && process.captures.empty();
  };
  const LeftOut& left_out = coverage.left_out;
  Measure gpu_left_out;
  for (const Work& work : left_out.work) {
    gpu_left_out.add(work.end - work.start, 0);
  }
  return py::dict(
      "rows"_a = rows, "all"_a = all, "kinds"_a = kinds,
      "incomplete_steps"_a = left_out.incomplete_steps,
      "compiling_steps"_a = left_out.compiling_steps,
      "has_unmapped_nodes"_a = found.has_unmapped_nodes,
      "has_whole_replays"_a = std::any_of(processes.begin(), processes.end(), has_whole_replays),
      "has_window"_a = coverage.has_window || coverage.has_reached_limit,
      "has_reached_limit"_a = coverage.has_reached_limit,
      "unclosed_ranges"_a = left_out.unclosed_ranges,
      "ranges_outside_window"_a = left_out.ranges_outside_window,
      "gpu_left_out"_a = gpu_left_out.total(), "uncounted"_a = uncounted,
      "has_operations"_a = coverage.has_operations,
      "has_waits"_a = std::any_of(processes.begin(), processes.end(), has_waits),
      "is_out_of_memory"_a = ends_out_of_memory(coverage.memory));
}

}  // namespace torch_nvtx::report
