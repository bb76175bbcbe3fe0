// Books what explains a range's time: FLOPs, bytes, waits, an idle GPU, and memory.
#pragma once

#include <array>
#include <map>
#include <unordered_map>
#include <vector>

#include "report/coverage.h"
#include "report/kernel_kinds.h"
#include "report/memory.h"
#include "report/sweep_state.h"

namespace torch_nvtx::report {

// The ranges that one moment of a thread counts for.
struct Around {
  std::vector<const Open*> ranges;
  const Open* innermost = nullptr;
};

struct FoundCauses {
  // By kind of step: the FLOPs of forward and backward, without recompute or the optimizer.
  std::map<Index, Causes> of_model;
  std::map<Index, Time> uncounted;  // heavy operators and kernels with no formula, by name
  std::vector<MemoryPlace> memory_places;
};

// The sweep calls it in the order of time.
class CauseBook {
 public:
  CauseBook(const Timeline& timeline, const Coverage& coverage, Tree& tree);

  void on_open(const Open& open) const;
  void on_pause(const Open& open, Span span) const;
  void on_own_time(const Open& open, Span span) const;
  void on_point(const Point& point, const Around& around);
  void on_launch(const Work& work, const KernelKind& kernel, const Around& around);

  FoundCauses found;

 private:
  // The operators that a thread is in.
  struct Running {
    Time until = kEarliest;
    const Point* heavy = nullptr;  // the last that was counted, or should have been
    bool awaits_template = false;  // Inductor says what a template computes just before it runs
    std::vector<Causes*> counted_in;
  };

  void find_idle_time();
  [[nodiscard]] Span idle_after(Time time) const;
  [[nodiscard]] bool is_model_work(const Around& around) const;
  void on_operation(const Point& point, const Around& around);
  void leave_uncounted(Index name, Time time, Index part, const Around& around);
  void on_wait(const Point& point, const Around& around) const;
  void on_memory(const Point& point, const Around& around);

  const Timeline& timeline_;
  const Coverage& coverage_;
  Tree& tree_;
  Spans idle_;
  Spans idle_for_launches_;
  Spans data_waits_;
  std::unordered_map<Index, Running> running_;
};

}  // namespace torch_nvtx::report
