// What each lane of a rank does at each moment, as far as a change can tell it from other CPU work.
#pragma once

#include <array>
#include <vector>

#include "report/replay/graph.h"
#include "report/sums/rank.h"

namespace torch_nvtx::report {

// How many times as fast the work of each row, and of each class of kernel, is to be.
struct Factors {
  std::vector<float> rows;  // or none
  std::array<float, 8> classes{1, 1, 1, 1, 1, 1, 1, 1};

  [[nodiscard]] float of_row(Index row) const { return row < rows.size() ? rows[row] : 1; }
};

struct Segment {
  Span span;
  std::uint16_t causes;
  float faster;
  std::uint8_t line = 0;  // as a node's
};

class Lanes {
 public:
  // `periods` are the stopwatch's, or one for all of a profile that has no steps.
  Lanes(const Rank& rank, const std::vector<Period>& periods, const Factors& factors);

  [[nodiscard]] Index count() const { return static_cast<Index>(segments_.size()); }
  // A thread with no lane of its own goes with the first of its process. kNone if that has none.
  [[nodiscard]] Index of(Index thread) const { return thread != kNone ? lanes_[thread] : kNone; }
  // Whether the lane stands still while this thread does. It does not for a loader's thread.
  [[nodiscard]] bool is_on_lane(Index thread) const {
    return thread != kNone && is_on_lane_[thread];
  }
  // Whether it works while its lane's own thread waits for it, as autograd's does.
  [[nodiscard]] bool is_helper(Index thread) const;
  // In order. The time between them is plain CPU work.
  [[nodiscard]] const std::vector<Segment>& segments(Index lane) const { return segments_[lane]; }
  // In order: when it is at one of `costly_lines`.
  [[nodiscard]] const std::vector<Segment>& at_lines(Index lane) const { return at_lines_[lane]; }
  // The time that the lane's helpers have in ranges.
  [[nodiscard]] const Spans& helped(Index lane) const { return helped_[lane]; }

  std::vector<Index> costly_lines;  // their texts

 private:
  void assign_threads(const std::vector<Period>& periods);
  void find_help();
  void find_costly_lines();
  void find_segments(const Factors& factors);

  const Rank* rank_;
  std::vector<Index> lanes_;  // by thread
  std::vector<bool> is_on_lane_;
  std::vector<bool> has_own_lane_;
  std::vector<std::vector<Segment>> segments_;
  std::vector<std::vector<Segment>> at_lines_;
  std::vector<Spans> helped_;
};

}  // namespace torch_nvtx::report
