#include "report/meaning/tree.h"

#include <algorithm>
#include <string>

#include "report/meaning/rules.h"
#include "wire/wire.h"

namespace torch_nvtx::report {

Purpose purpose_of(std::string_view domain, std::string_view name, bool is_part_of_layer) {
  if (domain == wire::kForwardDomain || domain == wire::kRecomputeDomain ||
      domain == wire::kGradientDomain) {
    return Purpose::kLayer;
  }
  if (domain == wire::kLoopDomain && name == wire::kCollectionRange) {
    return Purpose::kCollection;
  }
  const Traits words = traits_of(Subject::kWords, name);
  if (!is_part_of_layer && (words.has(Trait::kData) || words.has(Trait::kOptimizer))) {
    return words.has(Trait::kData) ? Purpose::kData : Purpose::kOptimizer;
  }
  return words.has(Trait::kBackwardPass) ? Purpose::kBackward : Purpose::kRange;
}

Index Tree::child(Index parent, const Range& range) {
  const auto find = [&] { return find_child(parent, range); };
  const Index row = recent_.get(std::uint64_t{parent} << 32U | range.name, find);
  return rows[row].domain == range.domain ? row : find();
}

Index Tree::find_child(Index parent, const Range& range) {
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
    const std::string& domain = (*strings_)[range.domain];
    const bool is_in_layer = parent != kNone && rows[parent].is_in_layer;
    const bool is_part = is_in_layer && range.role == Role::kPlain && domain != wire::kLoopDomain &&
                         domain != wire::kFusedDomain;
    const Purpose purpose = purpose_of(domain, (*strings_)[range.name], is_part);
    rows.push_back({parent, range.domain, range.name, range.role, depth, purpose,
                    is_in_layer || purpose == Purpose::kLayer, is_part});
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
