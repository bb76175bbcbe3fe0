// Adds a rank's GPU work up by the kernel's name.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "report/meaning/placement.h"

namespace torch_nvtx::report {

struct KernelSum {
  Index name = 0;
  KernelClass kernel_class = KernelClass::kOther;
  std::uint64_t calls = 0;
  Time time = 0;
};

class KernelSums {
 public:
  KernelSums(const Strings& strings, const Coverage& coverage, const Placement& placement);

  // For each group of cells, its kernels with the longest first. `group_of` has each cell's group,
  // or kNone. With `own`, only the innermost cell of a place gets the work.
  [[nodiscard]] std::vector<std::vector<KernelSum>> by_group(const std::vector<Index>& group_of,
                                                             std::size_t groups, bool own) const;

 private:
  using Sums = std::unordered_map<std::uint64_t, KernelSum>;  // by name and class

  static void add(Sums& sums, const KernelSum& more);
  [[nodiscard]] std::vector<KernelSum> longest_first(const Sums& sums) const;

  const Strings* strings_;
  const Placement* placement_;
  std::unordered_map<Index, Sums> by_place_;
};

}  // namespace torch_nvtx::report
