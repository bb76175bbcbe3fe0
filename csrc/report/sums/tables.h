// A rank's events as tables with named columns, and the sums over them. A metric in
// torch_nvtx/report/_model.py names a table and a column, and needs no code here.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "report/sums/rank.h"

namespace torch_nvtx::report {

// A double holds 104 days to the nanosecond.
using Column = std::vector<double>;

struct Table {
  std::vector<Index> places;
  std::vector<Index> steps;
  // Each multiplies a value for each event by its own, so it takes no memory between two sums.
  std::map<std::string, std::function<void(Column&)>, std::less<>> columns;
};

// "ranges", "cpu", "work", "syncs", "allocations" or "charges". Throws std::out_of_range for
// another.
Table table_of(const Rank& rank, std::string_view name);

// Each of these gives a figure for each cell.
Column own_sums(const Rank& rank, const Table& table, const Column& values);
Column own_maxima(const Rank& rank, const Table& table, const Column& values);
// Of all events that have the cell in their place.
Column whole_sums(const Rank& rank, const Table& table, const Column& values);
// The sample standard deviation of that sum between the steps of the cell's kind, or else NaN.
Column deviations(const Rank& rank, const Table& table, const Column& values);

}  // namespace torch_nvtx::report
