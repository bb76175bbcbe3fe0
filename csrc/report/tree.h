// The rows of one rank's report.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "report/timeline.h"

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

// A sum of time on one clock.
class Measure {
 public:
  Time own = 0;  // outside any range inside
  Time communication = 0;
  Time own_communication = 0;

  void add(Time time, Index step);
  void add(const Measure& other);

  [[nodiscard]] Time total() const { return total_; }
  // The sample standard deviation of the sums per step.
  [[nodiscard]] double deviation(std::size_t steps) const;

 private:
  Time total_ = 0;
  std::vector<std::pair<Index, Time>> by_step_;  // a step repeats if threads took turns
};

struct Kernel {
  std::uint64_t calls = 0;
  Time time = 0;
};

using Kernels = std::unordered_map<Index, Kernel>;  // by name

// Why a cell took its time. What is not called own includes the ranges inside.
struct Causes {
  std::array<double, kNumberTypes> flops{};
  double bytes = 0;
  bool has_unreadable_flops = false;
  Time uncounted = 0;  // in heavy operators and kernels that have no formula
  bool has_unknown_bytes = false;
  std::uint64_t waits = 0;
  Time waiting = 0;
  Time idle = 0;
  Time own_idle_for_launches = 0;
  Time own_idle_after_waits = 0;
  std::int64_t memory_kept = 0;
  std::int64_t memory_peak = 0;

  void add(const Causes& other);
};

struct Cell {
  std::uint64_t calls = 0;
  std::uint64_t gpu_ops = 0;
  Measure cpu;
  Measure gpu;
  Time gpu_copies = 0;
  // Own compute that autograd's threads launched while this forward range waited for them.
  Time gpu_own_by_engine = 0;
  Kernels kernels;
  Kernels own_kernels;
  Causes causes;

  void add(const Cell& other);
};

// A kind of step in which the row never ran has no cell. Cells stay where they are.
using CellsByKind = std::map<Index, Cell>;

struct Row {
  Index parent;
  Index domain;
  Index name;
  Role role;  // of its first range
  std::size_t depth;
  std::array<CellsByKind, 3> phases;
  Index shapes = kNone;  // the text of its first call's input sizes
};

// A parent always comes before its children.
class Tree {
 public:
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
  // Of the remembered rows with this name, the closest relative of `context`; else kNone.
  Index nearest(Index name, Index context);

  [[nodiscard]] std::size_t shared_depth(Index a, Index b) const;

  std::map<std::tuple<Index, Index, Index>, Index> children_;
  std::unordered_map<Index, std::vector<Index>> by_name_;
  std::map<std::pair<Index, Index>, std::pair<Index, std::size_t>> nearest_;
};

}  // namespace torch_nvtx::report
