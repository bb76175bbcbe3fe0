#include "report/meaning/placement.h"

namespace torch_nvtx::report {
namespace {

std::uint64_t key_of(Index high, Index low) { return std::uint64_t{high} << 32U | low; }

}  // namespace

Index Placement::cell_of(Index row, Phase phase, Index kind) {
  return recent_cells_.get(key_of(row, (3 * kind) + phase),
                           [&] { return find_cell(row, phase, kind); });
}

Index Placement::place_in(Index outer, Index cell) {
  return recent_places_.get(key_of(outer, cell), [&] { return find_place(outer, cell); });
}

Index Placement::find_cell(Index row, Phase phase, Index kind) {
  const auto [entry, is_new] =
      cell_indices_.try_emplace(key_of(row, (3 * kind) + phase), static_cast<Index>(cells.size()));
  if (is_new) {
    cells.push_back({row, phase, kind, place_in(kNone, entry->second)});
  }
  return entry->second;
}

Index Placement::find_place(Index outer, Index cell) {
  const auto [entry, is_new] =
      place_indices_.try_emplace(key_of(outer, cell), static_cast<Index>(places.size()));
  if (is_new) {
    Index same = outer;
    while (same != kNone && places[same].cell != cell) {
      same = places[same].outer;
    }
    places.push_back({cell, outer, same != kNone});
  }
  return entry->second;
}

Index Placement::place_of(const std::vector<Index>& stack, std::vector<Index>& recent) {
  std::size_t known = 0;
  while (known < std::min(stack.size(), recent.size()) &&
         places[recent[known]].cell == stack[known]) {
    ++known;
  }
  if (known == stack.size()) {
    return recent[known - 1];
  }
  recent.resize(known);
  for (; known < stack.size(); ++known) {
    recent.push_back(place_in(known > 0 ? recent.back() : kNone, stack[known]));
  }
  return recent.back();
}

Index Placement::add_visit(Span span, Index cell, Index part, Index thread, Visit::Kind kind) {
  visits.push_back({span, cells[cell].alone, part, thread, kind});
  return static_cast<Index>(visits.size() - 1);
}

}  // namespace torch_nvtx::report
