// Joins operators to their kernels, and lists the FLOPs and bytes that each place is charged with.
#pragma once

#include <vector>

#include "report/meaning/placement.h"
#include "report/meaning/rules.h"

namespace torch_nvtx::report {

struct Charge {
  Index place;
  Index part;
  double flops = 0;
  std::size_t type = 0;
  std::int64_t bytes = 0;
  Index uncounted = kNone;  // the name of a heavy operator or kernel that has no formula
  Time uncounted_time = 0;
  bool has_unreadable_flops = false;
  bool has_unknown_bytes = false;
  bool is_of_model = false;  // of forward or backward, and not of a recompute or the optimizer
};

std::vector<Charge> find_charges(const Events& events, const Names& names, const Coverage& coverage,
                                 const Placement& placement);

}  // namespace torch_nvtx::report
