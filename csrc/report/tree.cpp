#include "report/tree.h"

#include <algorithm>
#include <cmath>
#include <string>

namespace torch_nvtx::report {

void Measure::add(Time time, std::size_t step) {
  if (step != step_) {
    squares_ += std::pow(static_cast<double>(std::exchange(in_step_, 0)), 2);
    step_ = step;
  }
  in_step_ += time;
  if (__builtin_add_overflow(total_, time, &total_) || total_ > kLatest) {
    throw BadProfile("its times add up to more than 70 years");
  }
}

double Measure::deviation(std::size_t steps) const {
  const auto count = static_cast<double>(steps);
  const double squares = squares_ + std::pow(static_cast<double>(in_step_), 2);
  const double spread = squares - (std::pow(static_cast<double>(total_), 2) / count);
  return std::sqrt(std::max(spread, 0.0) / (count - 1));
}

Index Tree::child(Index parent, Index domain, Index name) {
  const auto [entry, is_new] =
      children_.try_emplace({parent, domain, name}, static_cast<Index>(rows.size()));
  if (is_new) {
    const std::size_t depth = parent == kNone ? 1 : rows[parent].depth + 1;
    if (depth > kMaxNesting) {
      throw BadProfile("its ranges nest deeper than the limit of " + std::to_string(kMaxNesting));
    }
    if (rows.size() == kMaxRows) {
      throw BadProfile("it has more rows than the limit of " + std::to_string(kMaxRows) +
                       "; keep counters out of range names");
    }
    rows.push_back({parent, domain, name, depth, {}});
  }
  return entry->second;
}

void Tree::remember(Index row) { by_name_[rows[row].name].push_back(row); }

Index Tree::nearest(Index name, Index context) {
  const std::vector<Index>& named = by_name_[name];
  // Names repeat once per step when a counter is in an outer range's name, so each row is
  // compared only once, and the latest comes first.
  auto& [best, compared] = nearest_.try_emplace({name, context}, kNone, 0).first->second;
  constexpr std::size_t kLatestRows = 64;
  compared = std::max(compared, named.size() - std::min(named.size(), kLatestRows));
  for (; compared < named.size(); ++compared) {
    if (best == kNone || shared_depth(named[compared], context) >= shared_depth(best, context)) {
      best = named[compared];
    }
  }
  return best;
}

bool Tree::is_above(Index ancestor, Index row) const {
  return ancestor != row && shared_depth(ancestor, row) == rows[ancestor].depth;
}

std::size_t Tree::shared_depth(Index a, Index b) const {
  while (a != b && a != kNone && b != kNone) {
    Index& deeper = rows[a].depth >= rows[b].depth ? a : b;
    deeper = rows[deeper].parent;
  }
  return a == b && a != kNone ? rows[a].depth : 0;
}

}  // namespace torch_nvtx::report
