// Gives a replayed CUDA graph's kernels the rows of the ranges that they were captured in.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "report/meaning/coverage.h"
#include "report/meaning/sweep_state.h"

namespace torch_nvtx::report {

class Replays {
 public:
  Replays(const Events& events, const Coverage& coverage, Placement& placement)
      : events_(events), coverage_(coverage), placement_(placement), tree_(placement.tree) {}

  // The ranges that were open as this work was captured, placed below `innermost`, and with their
  // calls counted. Work that is no replay has none. The result holds until the next call.
  const std::vector<Open>& ranges_of(const Work& work, const ThreadState& thread,
                                     const Open* innermost);

  // Whether some replayed kernel was captured in no range that the profile holds.
  [[nodiscard]] bool has_unmapped_nodes() const { return has_unmapped_nodes_; }

 private:
  void count_call(Open& open, const Range& range, Launch launch);

  const Events& events_;
  const Coverage& coverage_;
  Placement& placement_;
  Tree& tree_;
  std::vector<Open> ranges_;
  std::map<std::tuple<Index, Phase, std::uint64_t>, Time> last_launch_;  // of each captured call
  bool has_unmapped_nodes_ = false;
};

}  // namespace torch_nvtx::report
