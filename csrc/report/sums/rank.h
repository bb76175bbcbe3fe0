// One rank's events with their meaning. It keeps them, so that any figure can be asked for.
#pragma once

#include <optional>
#include <vector>

#include "report/meaning/coverage.h"
#include "report/meaning/placement.h"
#include "report/sums/costs.h"
#include "report/sums/idle.h"
#include "report/sums/kernels.h"
#include "report/sums/lines.h"
#include "report/sums/timing.h"

namespace torch_nvtx::report {

// Its parts refer to each other, so it stays where it is made.
class Rank {
 public:
  Rank(const Events& all, const Names& rules, const std::vector<Index>& own, const Choices& choices)
      : events(all),
        names(rules),
        processes(own),
        coverage(choose_coverage(all, rules, own, choices)),
        placement(place_events(all, coverage, choices)) {}
  ~Rank() = default;
  Rank(const Rank&) = delete;
  Rank(Rank&&) = delete;
  Rank& operator=(const Rank&) = delete;
  Rank& operator=(Rank&&) = delete;

  // Each of these is worked out when it is first asked for.
  const Stopwatch& stopwatch() const {
    return stopwatch_ ? *stopwatch_ : stopwatch_.emplace(events, coverage, placement);
  }
  const IdleTime& idle() const { return idle_ ? *idle_ : idle_.emplace(coverage); }
  const Lines& lines() const {
    return lines_
               ? *lines_
               : lines_.emplace(events, coverage, placement, [this]() -> auto& { return idle(); });
  }
  const KernelSums& kernels() const {
    return kernels_ ? *kernels_ : kernels_.emplace(events.strings, coverage, placement);
  }
  const std::vector<Charge>& charges() const {
    return charges_ ? *charges_
                    : charges_.emplace(find_charges(events, names, coverage, placement));
  }

  const Events& events;
  const Names& names;
  std::vector<Index> processes;
  Coverage coverage;
  Placement placement;

 private:
  mutable std::optional<Stopwatch> stopwatch_;
  mutable std::optional<IdleTime> idle_;
  mutable std::optional<Lines> lines_;
  mutable std::optional<KernelSums> kernels_;
  mutable std::optional<std::vector<Charge>> charges_;
};

}  // namespace torch_nvtx::report
