#include "report/tree.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>

namespace torch_nvtx::report {

void Measure::add(Time time, Index step) {
  if (by_step_.empty() || by_step_.back().first != step) {
    by_step_.emplace_back(step, 0);
  }
  if (__builtin_add_overflow(total_, time, &total_) || total_ > kLatest) {
    throw BadProfile("its times add up to more than 70 years");
  }
  by_step_.back().second += time;
}

void Measure::add(const Measure& other) {
  add(other.total_, kNone);
  own += other.own;
  communication += other.communication;
  own_communication += other.own_communication;
}

double Measure::deviation(std::size_t steps) const {
  auto sums = by_step_;
  std::sort(sums.begin(), sums.end());
  const double mean = static_cast<double>(total_) / static_cast<double>(steps);
  double squares = 0;
  std::size_t absent = steps;
  for (auto next = sums.begin(); next != sums.end(); absent -= absent > 0 ? 1 : 0) {
    double sum = 0;
    for (const Index step = next->first; next != sums.end() && next->first == step; ++next) {
      sum += static_cast<double>(next->second);
    }
    squares += std::pow(sum - mean, 2);
  }
  squares += static_cast<double>(absent) * mean * mean;
  return std::sqrt(squares / static_cast<double>(steps - 1));
}

void Causes::add(const Causes& other) {
  std::transform(flops.begin(), flops.end(), other.flops.begin(), flops.begin(), std::plus<>());
  bytes += other.bytes;
  has_unreadable_flops |= other.has_unreadable_flops;
  uncounted += other.uncounted;
  has_unknown_bytes |= other.has_unknown_bytes;
  waits += other.waits;
  waiting += other.waiting;
  idle += other.idle;
  own_idle_for_launches += other.own_idle_for_launches;
  own_idle_after_waits += other.own_idle_after_waits;
  memory_kept += other.memory_kept;
  memory_peak = std::max(memory_peak, other.memory_peak);
}

void Cell::add(const Cell& other) {
  causes.add(other.causes);
  calls += other.calls;
  gpu_ops += other.gpu_ops;
  cpu.add(other.cpu);
  gpu.add(other.gpu);
  gpu_copies += other.gpu_copies;
  gpu_own_by_engine += other.gpu_own_by_engine;
  for (const auto list : {&Cell::kernels, &Cell::own_kernels}) {
    for (const auto& [name, kernel] : other.*list) {
      (this->*list)[name].calls += kernel.calls;
      (this->*list)[name].time += kernel.time;
    }
  }
}

Index Tree::child(Index parent, const Range& range) {
  const auto [entry, is_new] =
      children_.try_emplace({parent, range.domain, range.name}, static_cast<Index>(rows.size()));
  if (is_new) {
    const std::size_t depth = parent == kNone ? 1 : rows[parent].depth + 1;
    if (depth > kMaxNesting) {
      throw BadProfile("its ranges nest deeper than the limit of " + std::to_string(kMaxNesting));
    }
    if (rows.size() == kMaxRows) {
      throw BadProfile("it has more rows than the limit of " + std::to_string(kMaxRows) +
                       "; keep counters out of range names");
    }
    rows.push_back({parent, range.domain, range.name, range.role, depth, {}});
  }
  return entry->second;
}

Index Tree::remembered_child(Index parent, const Range& range) {
  const std::size_t known = rows.size();
  const Index row = child(parent, range);
  if (rows.size() > known) {
    by_name_[range.name].push_back(row);
  }
  return row;
}

Index Tree::row_of_call(Index parent, const Range& range) {
  // A recompute has a new id, and a gradient range's forward may lie before the window.
  const Index row = range.role == Role::kForward ? kNone : nearest(range.name, parent);
  return row != kNone ? row : remembered_child(parent, range);
}

Index Tree::outside_calls(Index row) const {
  while (row != kNone && rows[row].role != Role::kPlain && rows[row].role != Role::kStep) {
    row = rows[row].parent;
  }
  return row;
}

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
