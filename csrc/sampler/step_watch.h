// Times a job's steps, and keeps the slow ones with their causes for `torch-nvtx status`.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "sampler/stacks.h"

namespace torch_nvtx {

enum class Cause : std::uint8_t {
  kUnknown,
  kCpuWork,
  kDataWait,
  kStraggler,
  kCollection,
  kRecompile,
  kStarved,
};
inline constexpr std::array kCauseNames{"",   "cpu_work",  "data_wait", "straggler",
                                        "gc", "recompile", "starved"};

// Another process reads it from a mapped file, at any moment.
struct StepLog {
  using Source = std::array<char, 200>;
  struct SlowStep {
    std::int64_t step;
    std::int64_t duration;
    Cause cause;
    Source source;
  };

  // A copy is whole if this equals `changes_begun`.
  std::uint64_t changes_done;
  std::int64_t steps;
  std::int64_t median;
  std::int64_t step_began;
  std::int64_t collectives;  // that the present step has begun
  std::int64_t steps_with_collectives;
  Source source;  // where its thread was last seen
  std::uint64_t slow_count;
  std::array<SlowStep, 16> slow;  // a ring
  std::uint64_t changes_begun;
};

// Its caller holds a lock. What it keeps does not grow with the steps.
class StepWatch {
 public:
  StepWatch() = default;
  ~StepWatch() = default;
  StepWatch(const StepWatch&) = delete;
  StepWatch(StepWatch&&) = delete;
  StepWatch& operator=(const StepWatch&) = delete;
  StepWatch& operator=(StepWatch&&) = delete;

  // The log must never be unmapped.
  void publish_in(StepLog* log, std::int64_t now) {
    *(log_ = log) = own_log_;
    log->step_began = now;
  }

  // `steps` have been finished now.
  void finish_step(std::int64_t steps, std::int64_t now, bool had_collectives);
  // Recording begins or ends. The present step is not judged, and a new median is begun.
  // Returns the median until now, or 0 if there were too few steps.
  std::int64_t start_afresh();

  // `may_wait_for_gpu`: native code may then be a sync, which is no work of the CPU's.
  void add_sample(const Position& position, wire::Doing doing, std::int64_t covers,
                  std::int64_t collectives, bool may_wait_for_gpu);
  void add_time(Cause cause, std::int64_t time) { by_cause_.at(std::size_t(cause)) += time; }

 private:
  class Change;

  [[nodiscard]] std::int64_t median() const;
  [[nodiscard]] Cause cause_of(std::int64_t excess) const;
  [[nodiscard]] std::string source_of(std::int64_t excess) const;
  void judge(std::int64_t duration);

  StepLog own_log_{};
  StepLog* log_ = &own_log_;
  std::array<std::int64_t, 64> durations_{};  // a ring
  std::size_t measured_ = 0;
  bool has_median_ = false;   // of enough steps to judge by
  bool is_measured_ = false;  // the present step
  // Of the present step.
  std::array<std::int64_t, kCauseNames.size()> by_cause_{};
  std::map<std::string, std::int64_t> by_source_;
  std::map<std::string, std::int64_t> by_caller_;
  std::string usual_caller_;  // in the step before: where a trainer was started, if one runs
};

}  // namespace torch_nvtx
