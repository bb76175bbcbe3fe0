// How long a rank's GPUs had nothing to do, and why.
#pragma once

#include "report/coverage.h"

namespace torch_nvtx::report {

struct Idle {
  Time wall = 0;     // of the steps; without steps, from the first event to the last
  Time watched = 0;  // the part that the three below are taken from
  Time total = 0;
  Time for_data = 0;
  Time for_launches = 0;  // the next piece of work had not been launched yet
};

Idle measure_idle(const Coverage& coverage);

}  // namespace torch_nvtx::report
