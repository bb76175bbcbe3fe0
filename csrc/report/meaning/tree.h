// The rows of one rank's report.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "report/events/events.h"
#include "report/events/recent.h"

namespace torch_nvtx::report {

inline constexpr std::size_t kMaxNesting = 1000;
inline constexpr std::size_t kMaxRows = 1'000'000;

enum Phase : std::uint8_t { kForward, kRecompute, kBackward };

inline Phase phase_of(const Range& paired) {
  if (paired.role == Role::kGradient) {
    return kBackward;
  }
  return paired.role == Role::kRecompute ? kRecompute : kForward;
}

// What a row's time is for, as far as its domain and name tell.
enum class Purpose : std::uint8_t { kRange, kLayer, kData, kOptimizer, kBackward, kCollection };

Purpose purpose_of(std::string_view domain, std::string_view name, bool is_part_of_layer);

struct Row {
  Index parent;
  Index domain;
  Index name;
  Role role;  // of its first range
  std::size_t depth;
  Purpose purpose;
  bool is_in_layer;       // or is one
  bool is_part_of_layer;  // a library's range, which says how the layer works
  Index shapes = kNone;   // the text of its first call's input sizes
};

// A parent always comes before its children.
class Tree {
 public:
  explicit Tree(const Strings& strings) : strings_(&strings) {}

  // Adds the row if need be. The parent of a root is kNone.
  Index child(Index parent, const Range& range);

  // Likewise, for a row that `row_of_call` may find again from elsewhere in the tree.
  Index remembered_child(Index parent, const Range& range);

  // The row of a paired range whose id is new. That may be its layer's row under another parent.
  Index row_of_call(Index parent, const Range& range);

  // The nearest of this row and those above it that is neither a layer nor a paired range.
  [[nodiscard]] Index outside_calls(Index row) const;
  [[nodiscard]] bool is_above(Index ancestor, Index row) const;

  std::deque<Row> rows;

 private:
  Index find_child(Index parent, const Range& range);

  // Of the remembered rows with this name, the closest relative of `context`; else kNone.
  Index nearest(Index name, Index context);

  [[nodiscard]] std::size_t shared_depth(Index a, Index b) const;

  const Strings* strings_;
  Recent<Index> recent_;
  std::map<std::tuple<Index, Index, Index>, Index> children_;
  std::unordered_map<Index, std::vector<Index>> by_name_;
  std::map<std::pair<Index, Index>, std::pair<Index, std::size_t>> nearest_;
};

}  // namespace torch_nvtx::report
