// Adds a column of a table up by cell.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "report/sums/tables.h"

namespace torch_nvtx::report {
namespace {

// Sums that are mostly zero, and that can be emptied in the time that it took to fill them.
class SparseSums {
 public:
  explicit SparseSums(std::size_t size) : sums_(size), is_used_(size) {}

  void add(Index index, double value) {
    sums_[index] += value;
    if (!is_used_[index]) {
      is_used_[index] = true;
      used_.push_back(index);
    }
  }

  template <typename Take>
  void empty_into(Take take) {
    for (const Index index : std::exchange(used_, {})) {
      is_used_[index] = false;
      take(index, std::exchange(sums_[index], 0));
    }
  }

 private:
  Column sums_;
  std::vector<bool> is_used_;
  std::vector<Index> used_;
};

}  // namespace

Column own_sums(const Rank& rank, const Table& table, const Column& values) {
  Column sums(rank.placement.cells.size());
  for (std::size_t at = 0; at < values.size(); ++at) {
    sums[rank.placement.places[table.places[at]].cell] += values[at];
  }
  return sums;
}

Column own_maxima(const Rank& rank, const Table& table, const Column& values) {
  Column maxima(rank.placement.cells.size());
  for (std::size_t at = 0; at < values.size(); ++at) {
    double& most = maxima[rank.placement.places[table.places[at]].cell];
    most = std::max(most, values[at]);
  }
  return maxima;
}

Column whole_sums(const Rank& rank, const Table& table, const Column& values) {
  const std::vector<Place>& places = rank.placement.places;
  Column by_place(places.size());
  for (std::size_t at = 0; at < values.size(); ++at) {
    by_place[table.places[at]] += values[at];
  }
  Column sums(rank.placement.cells.size());
  for (std::size_t at = places.size(); at-- > 0;) {
    const Place& place = places[at];
    sums[place.cell] += place.is_repeat ? 0 : by_place[at];
    if (place.outer != kNone) {
      by_place[place.outer] += by_place[at];
    }
  }
  return sums;
}

Column deviations(const Rank& rank, const Table& table, const Column& values) {
  const auto& [cells, places] = std::tie(rank.placement.cells, rank.placement.places);
  const auto steps_of = [&](Index cell) {
    const auto& kinds = rank.coverage.kinds;
    return kinds.empty() ? 0.0 : static_cast<double>(kinds[cells[cell].kind].steps);
  };
  Column means = whole_sums(rank, table, values);
  for (Index cell = 0; cell < cells.size(); ++cell) {
    means[cell] /= std::max(steps_of(cell), 1.0);
  }
  std::vector<Index> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  sort_unless_sorted(order, [&table](Index a, Index b) { return table.steps[a] < table.steps[b]; });

  Column squares(cells.size());
  Column steps_present(cells.size());
  SparseSums in_step(cells.size());
  for (auto next = order.begin(); next != order.end();) {
    for (const Index step = table.steps[*next]; next != order.end() && table.steps[*next] == step;
         ++next) {
      for (Index at = table.places[*next]; at != kNone; at = places[at].outer) {
        in_step.add(places[at].cell, places[at].is_repeat ? 0 : values[*next]);
      }
    }
    in_step.empty_into([&](Index cell, double sum) {
      squares[cell] += (sum - means[cell]) * (sum - means[cell]);
      ++steps_present[cell];
    });
  }
  for (Index cell = 0; cell < cells.size(); ++cell) {
    const double steps = steps_of(cell);
    const double absent = std::max(steps - steps_present[cell], 0.0);
    const double sum = squares[cell] + (absent * means[cell] * means[cell]);
    squares[cell] = steps > 1 ? std::sqrt(sum / (steps - 1)) : NAN;
  }
  return squares;
}

}  // namespace torch_nvtx::report
