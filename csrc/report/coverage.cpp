#include "report/coverage.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "nvtx/format.h"
#include "report/classify.h"
#include "report/operator_label.h"

namespace torch_nvtx::report {
namespace {

bool is_loop_data(const Range& range, const Strings& strings) {
  return strings[range.domain] == format::kLoopDomain && strings[range.name] == "data";
}

bool is_data_wait(const Range& range, const Strings& strings) {
  const std::string& name = strings[range.name];
  return name == "data" || starts_with(name, "enumerate(DataLoader)");
}

// The times of a process's marks with this text, in order.
std::vector<Time> times_of(const Process& process, const Strings& strings, std::string_view text) {
  std::vector<Time> times;
  for (const Mark& mark : process.marks) {
    if (strings[mark.name] == text) {
      times.push_back(mark.time);
    }
  }
  std::sort(times.begin(), times.end());
  return times;
}

Time first_from(const std::vector<Time>& times, Time start) {
  const auto found = std::lower_bound(times.begin(), times.end(), start);
  return found != times.end() ? *found : kLatest + 1;
}

Spans find_windows(const Timeline& timeline, const std::vector<Index>& processes) {
  std::vector<Span> windows;
  for (const Index index : processes) {
    const Process& process = timeline.processes[index];
    // A rank that waits for the others keeps its range open, and marks where its own window ends.
    const auto ends = times_of(process, timeline.strings, "capture end");
    for (const Range& range : process.ranges) {
      if (range.role == Role::kWindow && range.start <= process.recording_end) {
        windows.push_back({range.start, std::min(range.end, first_from(ends, range.start))});
      }
    }
  }
  return Spans(std::move(windows));
}

// The first step may have been widened to before the window that it opened.
bool is_cut_by(const Spans& window, const Range& step) {
  return step.number == 0U ? !window.contains(step.end)
                           : window.overlap({step.start, step.end}) < step.end - step.start;
}

// Sorts the steps of one process into complete and incomplete ones.
class Steps {
 public:
  Steps(const Process& process, const Strings& strings, const Spans& window)
      : process_(process), strings_(strings) {
    const auto incomplete = times_of(process, strings, "incomplete");
    const auto interrupted = times_of(process, strings, "interrupted");
    const auto compiled = times_of(process, strings, "compiled");
    std::vector<const Range*> in_doubt;
    bool has_open_step = false;
    for (const Range& step : process.ranges) {
      if (step.role != Role::kStep) {
        continue;
      }
      if (!step.closed || step.end == process.recording_end) {
        has_open_step = true;
      } else if (is_cut_by(window, step) || first_from(incomplete, step.start) <= step.end) {
        leave_out(window.clip({step.start, step.end}));
      } else if (first_from(compiled, step.start) <= step.end) {
        incomplete_.push_back({step.start, step.end});
        ++compiling_;
      } else {
        (first_from(interrupted, step.start) <= step.end ? in_doubt : complete_).push_back(&step);
      }
    }
    settle(in_doubt);
    if (has_open_step) {
      leave_out(window.clip({last_end() + 1, kLatest}));
    }
  }

  // Recording began in the middle of the loop, as with nsys --delay: the first step has no range.
  void leave_out_head() {
    const auto first = std::find_if(process_.ranges.begin(), process_.ranges.end(),
                                    [](const Range& range) { return range.role == Role::kStep; });
    if (first != process_.ranges.end() && first->closed && first->number.value_or(0) > 0) {
      leave_out({kEarliest, with_wait(*first).start - 1});
    }
  }

  [[nodiscard]] const std::vector<const Range*>& complete() const { return complete_; }
  [[nodiscard]] const std::vector<Span>& incomplete() const { return incomplete_; }
  [[nodiscard]] std::size_t compiling() const { return compiling_; }
  [[nodiscard]] std::size_t worth_a_note() const { return worth_a_note_; }

 private:
  // The step, from the start of the wait for data between it and the step before.
  [[nodiscard]] Span with_wait(const Range& step) const {
    const Range* wait = nullptr;
    for (const Range* range = &step; range != process_.ranges.data();) {
      --range;
      if (range->thread != step.thread || !range->closed) {
        continue;
      }
      if (range->role == Role::kStep) {
        wait = wait != nullptr && wait->start >= range->end ? wait : nullptr;
        break;
      }
      if (wait == nullptr && is_loop_data(*range, strings_)) {
        wait = range;
      }
    }
    return {wait != nullptr ? wait->start : step.start, step.end};
  }

  // How many ranges open in the span, steps and waits aside.
  [[nodiscard]] std::size_t size_of(Span span) const {
    const auto& ranges = process_.ranges;
    auto range = std::partition_point(ranges.begin(), ranges.end(),
                                      [span](const Range& r) { return r.start < span.start; });
    std::size_t size = 0;
    for (; range != ranges.end() && range->start <= span.end; ++range) {
      size +=
          range->closed && range->role != Role::kStep && !is_loop_data(*range, strings_) ? 1 : 0;
    }
    return size;
  }

  [[nodiscard]] Time last_end() const {
    Time end = kEarliest;
    for (const Range* step : complete_) {
      end = std::max(end, step->end);
    }
    return end;
  }

  void leave_out(Span span) {
    incomplete_.push_back(span);
    worth_a_note_ += size_of(span) > 0 ? 1 : 0;
  }

  // A `break` may come before or after a step's work. The step counts if it did as much as another.
  void settle(const std::vector<const Range*>& in_doubt) {
    if (in_doubt.empty()) {
      return;
    }
    std::unordered_map<Index, std::size_t> smallest;
    for (const Range* step : complete_) {
      const std::size_t size = size_of({step->start, step->end});
      auto& least = smallest.try_emplace(step->name, size).first->second;
      least = std::min(least, size);
    }
    for (const Range* step : in_doubt) {
      if (size_of({step->start, step->end}) >= smallest[step->name]) {
        complete_.push_back(step);
      } else {
        incomplete_.push_back(with_wait(*step));
        ++worth_a_note_;
      }
    }
  }

  const Process& process_;
  const Strings& strings_;
  std::vector<const Range*> complete_;
  std::vector<Span> incomplete_;
  std::size_t worth_a_note_ = 0;
  std::size_t compiling_ = 0;
};

// Training and validation may both have steps. Figures are per step of the kind that takes longest.
std::vector<Time> ends_of_main_steps(const std::vector<Range>& ranges) {
  std::map<Index, Time> totals;
  for (const Range& range : ranges) {
    if (range.role == Role::kStep) {
      totals[range.name] += range.end - range.start;
    }
  }
  const auto longest = std::max_element(totals.begin(), totals.end(),
                                        [](auto a, auto b) { return a.second < b.second; });
  std::vector<Time> ends;
  for (const Range& range : ranges) {
    if (range.role == Role::kStep && range.name == longest->first) {
      ends.push_back(range.end);
    }
  }
  std::sort(ends.begin(), ends.end());
  return ends;
}

class CoverageChooser {
 public:
  CoverageChooser(const Timeline& timeline, const std::vector<Index>& processes, bool whole)
      : timeline_(timeline), whole_(whole) {
    window_ = whole ? Spans() : find_windows(timeline, processes);
    has_window_ = !window_.empty();
    if (!has_window_) {
      window_ = Spans({{kEarliest, kLatest}});
    }
    for (const Index index : processes) {
      add(timeline.processes[index]);
    }
  }

  Coverage finish() {
    auto& ranges = coverage_.ranges;
    if (!std::is_sorted(ranges.begin(), ranges.end(), opens_before)) {
      std::stable_sort(ranges.begin(), ranges.end(), opens_before);
    }
    std::sort(coverage_.work.begin(), coverage_.work.end(),
              [](const Work& a, const Work& b) { return a.launch.time < b.launch.time; });
    coverage_.step_ends = ends_of_main_steps(ranges);
    std::vector<Span> steps;
    std::vector<Span> waits;
    for (const Range& range : ranges) {
      if (range.role == Role::kStep || is_loop_data(range, timeline_.strings)) {
        steps.push_back({range.start, range.end});
      }
      if (timeline_.threads[range.thread].is_caller && is_data_wait(range, timeline_.strings)) {
        waits.push_back({range.start, range.end});
      }
    }
    coverage_.steps = coverage_.step_ends.empty() ? Spans() : Spans(std::move(steps));
    coverage_.data_waits = Spans(std::move(waits));
    return std::move(coverage_);
  }

 private:
  void add(const Process& process) {
    Steps steps(process, timeline_.strings, window_);
    if (!has_window_) {
      steps.leave_out_head();
    }
    std::vector<Span> spans;
    for (const Range* step : steps.complete()) {
      spans.push_back({step->start, step->end});
    }
    const Spans complete(std::move(spans));
    // With no complete step, what an incomplete one holds is all there is to show.
    const bool keep_all = whole_ || complete.empty();
    const Spans incomplete(keep_all ? std::vector<Span>() : steps.incomplete());
    LeftOut& left_out = coverage_.left_out;
    left_out.incomplete_steps += whole_ ? 0 : steps.worth_a_note();
    left_out.compiling_steps += whole_ ? 0 : steps.compiling();
    // A step on another thread may be complete meanwhile.
    const auto is_left_out = [&](Time time) {
      return incomplete.contains(time) && !complete.contains(time);
    };
    const std::unordered_set<const Range*> counted(steps.complete().begin(),
                                                   steps.complete().end());

    for (const Range& range : process.ranges) {
      const bool is_step = range.role == Role::kStep;
      const Span span = window_.clip({range.start, range.end});
      if (range.role == Role::kWindow || range.role == Role::kEpoch) {
        continue;  // not rows: a window that crosses epochs must give the same tree as any other
      }
      if (!range.closed) {
        left_out.unclosed_ranges += is_step ? 0 : 1;
      } else if (span.start > span.end) {
        ++left_out.ranges_outside_window;
      } else if (is_step ? whole_ || counted.count(&range) > 0 : !is_left_out(span.start)) {
        Range& kept = coverage_.ranges.emplace_back(range);
        kept.start = span.start;
        kept.end = span.end;
      }
    }
    add_work(process, is_left_out);
  }

  template <typename Predicate>
  void add_work(const Process& process, Predicate is_left_out) {
    for (const Work& work : process.work) {
      if (window_.contains(work.launch.time) && !is_left_out(work.launch.time)) {
        coverage_.work.push_back(work);
      } else {
        coverage_.left_out.gpu += work.end - work.start;
      }
    }
  }

  const Timeline& timeline_;
  bool whole_;
  bool has_window_ = false;
  Spans window_;
  Coverage coverage_;
};

}  // namespace

Coverage choose_coverage(const Timeline& timeline, const std::vector<Index>& processes,
                         bool whole) {
  return CoverageChooser(timeline, processes, whole).finish();
}

}  // namespace torch_nvtx::report
