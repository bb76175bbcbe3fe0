// Gives each range its row, and each piece of GPU work to the ranges around its launch.
#pragma once

#include "report/causes.h"
#include "report/coverage.h"
#include "report/timeline.h"
#include "report/tree.h"

namespace torch_nvtx::report {

struct Attribution {
  Tree tree;
  FoundCauses causes;
  CellsByKind everything;           // all GPU work
  CellsByKind unattributed;         // launched in no range, or with no record of its launch
  bool has_unmapped_nodes = false;  // replayed kernels whose capture shows no ranges
};

// With `operators`, PyTorch's operator ranges are rows too.
Attribution attribute(const Timeline& timeline, const Coverage& coverage, bool operators);

}  // namespace torch_nvtx::report
