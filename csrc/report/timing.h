// How long a rank's steps took, and what its GPUs did meanwhile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "report/coverage.h"

namespace torch_nvtx::report {

struct DeviceTime {
  std::int64_t id;
  Time busy;
  Time copying;  // the part of `busy` in which no kernel ran
  std::size_t streams;
  Time communicating;  // the part in which only collectives ran
};

Spans data_waits(const Timeline& timeline, const Coverage& coverage);

struct Timing {
  std::vector<Time> steps;  // how long each took
  Time wall = 0;            // of the steps; without steps, from the first event to the last
  Time watched = 0;         // the part that the figures below are taken from
  Time idle = 0;            // no device had work
  Time idle_for_data = 0;
  Time idle_for_launches = 0;  // the next piece of work had not been launched yet
  std::vector<DeviceTime> devices;
};

class Stopwatch {
 public:
  Stopwatch(const Timeline& timeline, const Coverage& coverage);

  // For the steps of one kind, or with kNone for all.
  [[nodiscard]] Timing measure(Index kind) const;

 private:
  struct Device {
    Spans busy;
    Spans computing;
    Spans not_communicating;
    std::size_t streams;
  };
  struct Gap {
    Span span;
    bool ends_with_a_late_launch;
  };

  void find_step_spans(const Timeline& timeline);
  void find_gaps();

  const Coverage& coverage_;
  std::vector<CoveredPart> spans_;  // the time that counts for each step
  Span working_{kLatest, kEarliest};
  Span everything_{kLatest, kEarliest};
  Spans data_waits_;
  std::vector<Gap> gaps_;
  std::map<std::int64_t, Device> devices_;
};

}  // namespace torch_nvtx::report
