// Gives a replayed CUDA graph's kernels the rows of the ranges that they were captured in.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "report/coverage.h"
#include "report/sweep_state.h"

namespace torch_nvtx::report {

class Replays {
 public:
  Replays(const Timeline& timeline, const Coverage& coverage, Tree& tree)
      : timeline_(timeline), coverage_(coverage), tree_(tree) {}

  // The ranges that were open as this work was captured, placed below `innermost`, and with their
  // calls counted. Work that is no replay has none. The result holds until the next call.
  const std::vector<Open>& ranges_of(const Work& work, const ThreadState& thread,
                                     const Open* innermost);

  // Whether some replayed kernel was captured in no range that the profile holds.
  [[nodiscard]] bool has_unmapped_nodes() const { return has_unmapped_nodes_; }

 private:
  void count_call(Open& open, const Range& range, Time launch);

  const Timeline& timeline_;
  const Coverage& coverage_;
  Tree& tree_;
  std::vector<Open> ranges_;
  std::map<std::tuple<Index, Phase, std::uint64_t>, Time> last_launch_;  // of each captured call
  bool has_unmapped_nodes_ = false;
};

}  // namespace torch_nvtx::report
