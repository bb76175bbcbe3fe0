// One rank's events with their meaning. It keeps them, so that any figure can be asked for.
#pragma once

#include <vector>

#include "report/meaning/coverage.h"
#include "report/meaning/placement.h"
#include "report/sums/costs.h"
#include "report/sums/idle.h"
#include "report/sums/timing.h"

namespace torch_nvtx::report {

// Its parts refer to each other, so it stays where it is made.
struct Rank {
  Rank(const Events& all, const Names& rules, const std::vector<Index>& own, const Choices& choices)
      : events(all),
        names(rules),
        processes(own),
        coverage(choose_coverage(all, rules, own, choices)),
        placement(place_events(all, coverage, choices.operators)),
        stopwatch(all, coverage, placement),
        idle(coverage),
        charges(find_charges(all, rules, coverage, placement)) {}
  ~Rank() = default;
  Rank(const Rank&) = delete;
  Rank(Rank&&) = delete;
  Rank& operator=(const Rank&) = delete;
  Rank& operator=(Rank&&) = delete;

  const Events& events;
  const Names& names;
  std::vector<Index> processes;
  Coverage coverage;
  Placement placement;
  Stopwatch stopwatch;
  IdleTime idle;
  std::vector<Charge> charges;
};

}  // namespace torch_nvtx::report
