// Adds a rank's GPU work up by the kernel's name.
#pragma once

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "report/sums/rank.h"

namespace torch_nvtx::report {

struct KernelSum {
  Index name = 0;
  KernelClass kernel_class = KernelClass::kOther;
  std::uint64_t calls = 0;
  Time time = 0;
};

// For each group of cells, its kernels with the longest first. `group_of` has each cell's group,
// or kNone. With `own`, only the innermost cell of a place gets the work.
inline std::vector<std::vector<KernelSum>> sum_kernels(const Rank& rank,
                                                       const std::vector<Index>& group_of,
                                                       std::size_t groups, bool own) {
  using Sums = std::unordered_map<std::uint64_t, KernelSum>;
  const auto add = [](Sums& sums, const KernelSum& more) {
    const auto key = std::uint64_t{more.name} << 8U | static_cast<unsigned>(more.kernel_class);
    KernelSum& sum = sums[key];
    sum = {more.name, more.kernel_class, sum.calls + more.calls, sum.time + more.time};
    if (sum.time > kLatest) {
      throw BadProfile("its times add up to more than 70 years");
    }
  };
  std::unordered_map<Index, Sums> by_place;
  for (const Work& work : rank.coverage.work) {
    add(by_place[work.place], {work.name, work.kernel_class, 1, work.end - work.start});
  }
  const std::vector<Place>& places = rank.placement.places;
  std::vector<Sums> by_group(groups);
  for (const auto& [innermost, sums] : by_place) {
    for (Index at = innermost; at != kNone; at = own ? kNone : places[at].outer) {
      const Index group = group_of.at(places[at].cell);
      for (auto sum = sums.begin(); group != kNone && (own || !places[at].is_repeat) && sum != sums.end(); ++sum) {
        add(by_group.at(group), sum->second);
      }
    }
  }
  std::vector<std::vector<KernelSum>> lists(groups);
  const Strings& strings = rank.events.strings;
  for (std::size_t group = 0; group < groups; ++group) {
    for (const auto& [key, sum] : by_group[group]) {
      lists[group].push_back(sum);
    }
    std::sort(lists[group].begin(), lists[group].end(), [&](const auto& a, const auto& b) {
      return std::tie(b.time, strings[a.name], a.kernel_class) <
             std::tie(a.time, strings[b.name], b.kernel_class);
    });
  }
  return lists;
}

}  // namespace torch_nvtx::report
