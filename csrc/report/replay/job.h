// Replays the graphs of all ranks together, with a change.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "report/replay/graph.h"

namespace torch_nvtx::report {

struct Change {
  std::uint16_t without = 0;  // causes
  bool uses_factors = false;  // the user's, which the nodes hold
  std::array<double, 4> by_precision{1, 1, 1, 1};
  std::vector<std::uint8_t> lines;  // for each rank: that of the nodes which take no time, or 0
};

// One rank's part in a collective.
struct Seat {
  Index rank;
  Index collective;
  Time wait;  // as measured, for the last rank to arrive
};

// Of one rank in one kind of step.
struct Outcome {
  Time time = 0;
  Time lateness = 0;  // that the cure of stragglers took from it
  PathSplit path{};
};

class Job {
 public:
  // Throws std::out_of_range for a seat that no graph has.
  Job(std::vector<std::shared_ptr<Graph>> graphs, std::vector<std::vector<Seat>> meetings);

  // For each rank and kind. The path is worked out only `with_path`.
  [[nodiscard]] std::vector<std::vector<Outcome>> replay(const Change& change,
                                                         bool with_path) const;

 private:
  class Replay;
  struct Stop {
    Index node;
    Index meeting;
    Index seat;
  };

  std::vector<std::shared_ptr<Graph>> graphs_;
  std::vector<std::vector<Seat>> meetings_;
  std::vector<std::vector<Stop>> stops_;  // for each rank, in the order of its nodes
};

}  // namespace torch_nvtx::report
