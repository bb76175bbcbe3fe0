// Gives Python one rank's events and the sums over them. torch_nvtx/report/_events.pyi describes
// it.
#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "report/sums/tables.h"

namespace torch_nvtx::report {

// In the orders of KernelClass, Purpose and Phase.
inline constexpr std::array kKernelClasses{"matmul",      "attention", "convolution",
                                           "elementwise", "reduction", "communication",
                                           "copy",        "other"};
inline constexpr std::array kPurposes{"range", "layer", "data", "optimizer", "backward", "gc"};
inline constexpr std::array kPhases{"forward", "recompute", "backward"};

template <typename Names, typename Enum>
pybind11::object name_in(const Names& names, Enum value) {
  return pybind11::reinterpret_steal<pybind11::object>(
      PyUnicode_InternFromString(names.at(static_cast<std::size_t>(value))));
}

class RankEvents {
 public:
  RankEvents(const Events& events, const Names& names, const std::vector<Index>& processes,
             const Choices& choices)
      : rank(events, names, processes, choices) {}

  // Each text is decoded once, and shared. kNone gives None.
  pybind11::object text(Index index);
  const Table& table(const std::string& name);
  // For each event of the table, and 0 where the column `where` is. They hold until the next call.
  const Column& values(const std::string& name, const std::string& column,
                       const std::string& where);

  Rank rank;

 private:
  std::unordered_map<Index, pybind11::object> texts_;
  std::map<std::string, Table> tables_;
  std::array<std::string, 3> last_query_;
  Column last_values_;
};

void bind_rank(pybind11::module_& module);

// report_tables.cpp: "work", "ranges" or "calls", as a list or an array for each column.
pybind11::dict export_table(RankEvents& self, const std::string& name);

}  // namespace torch_nvtx::report
