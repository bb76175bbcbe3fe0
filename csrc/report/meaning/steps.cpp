#include "report/meaning/steps.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "wire/wire.h"

namespace torch_nvtx::report {
namespace {

// In the order in which they override each other, where a step has several ranges.
enum class Verdict : std::uint8_t { kComplete, kInterrupted, kIncomplete, kCompiled, kNoStep };

struct StepRange {
  const Range* range;
  Verdict verdict = Verdict::kComplete;
  Index kind = kNone;
  std::size_t joined_by = 0;  // the index of a later range of the same step, if there is one
};

// The ranges of one step, in order.
struct Candidate {
  std::vector<const StepRange*> ranges;
  Verdict verdict = Verdict::kComplete;
};

// A profile that the detector's verdicts do not cover, because it is cut or the script marked its
// steps, is judged here and nowhere else.
class Reader {
 public:
  Reader(const Process& process, const Strings& strings, const Spans& window, bool whole)
      : process_(process), strings_(strings), window_(window), whole_(whole) {
    for (const Range& range : process.ranges) {
      if (range.role != Role::kStep) {
        continue;
      }
      if (range.closed && range.end != process.recording_end) {
        threads_[range.thread].push_back({&range});
      } else {
        has_open_step_.push_back(range.thread);
      }
    }
    for (const Mark& mark : process.marks) {
      apply(mark);
    }
  }

  ProcessSteps read(bool has_window) {
    for (auto& [thread, ranges] : threads_) {
      std::vector<Candidate> candidates = join(ranges);
      settle_interrupted(candidates);
      for (const Candidate& candidate : candidates) {
        take(candidate, thread);
      }
      leave_out_missing(ranges, thread);
      if (!has_window && process_.step_source == StepSource::kOurRanges) {
        leave_out_head(ranges.front(), thread);
      }
    }
    for (const Index thread : has_open_step_) {
      const auto closed = threads_.find(thread);
      const Time last = closed != threads_.end() ? closed->second.back().range->end : kEarliest;
      leave_out(window_.clip({last + 1, kLatest}), thread, true);
    }
    leave_out_damaged();
    return std::move(result_);
  }

 private:
  // A mark's payload counts back from the range that it lies in.
  void apply(const Mark& mark) {
    const std::string& text = strings_[mark.name];
    if (text == wire::kDryRunOverMark) {
      dry_run_until_ = mark.time;
      return;
    }
    const auto found = threads_.find(mark.thread);
    if (found == threads_.end() || text == wire::kCaptureEndMark || text == wire::kLimitMark) {
      return;
    }
    auto& ranges = found->second;
    auto inside = static_cast<std::size_t>(
        std::partition_point(ranges.begin(), ranges.end(),
                             [&mark](const StepRange& r) { return r.range->start <= mark.time; }) -
        ranges.begin());
    if (inside == 0) {  // its step began before the recording did
      leave_out({kEarliest, mark.time}, mark.thread, false);
      return;
    }
    // A loop that the script marks may hold another.
    while (inside > 1 && mark.kind == kNone && ranges[inside - 1].range->end < mark.time) {
      --inside;
    }
    StepRange& own = ranges[--inside];
    if (own.range->end < mark.time) {
      return;
    }
    StepRange* meant = mark.distance <= inside ? &ranges[inside - mark.distance] : nullptr;
    if (mark.kind != kNone && meant != nullptr) {
      meant->kind = mark.kind;
    } else if (text == wire::kJoinsMark && meant != nullptr && meant != &own) {
      meant->joined_by = inside;
    } else {
      own.verdict = std::max(own.verdict, verdict_of(text));
    }
  }

  static Verdict verdict_of(std::string_view text) {
    static const std::map<std::string_view, Verdict> verdicts{
        {wire::kInterruptedMark, Verdict::kInterrupted},
        {wire::kIncompleteMark, Verdict::kIncomplete},
        {wire::kCompiledMark, Verdict::kCompiled},
        {wire::kNoStepMark, Verdict::kNoStep},
        {wire::kJoinsMark, Verdict::kNoStep},  // the rest of a step from before the recording
    };
    const auto found = verdicts.find(text);
    return found != verdicts.end() ? found->second : Verdict::kComplete;
  }

  [[nodiscard]] std::vector<Candidate> join(const std::vector<StepRange>& ranges) const {
    std::vector<Candidate> candidates;
    std::vector<std::size_t> candidate_of(ranges.size());
    for (std::size_t index = ranges.size(); index-- > 0;) {
      const StepRange& step = ranges[index];
      const bool is_last = step.joined_by == 0;
      candidate_of[index] = is_last ? candidates.size() : candidate_of[step.joined_by];
      Candidate& candidate = is_last ? candidates.emplace_back() : candidates[candidate_of[index]];
      candidate.ranges.push_back(&step);
      // A range that waits to be joined is marked as incomplete, in case it never is.
      if (is_last || step.verdict != Verdict::kIncomplete) {
        candidate.verdict = std::max(candidate.verdict, step.verdict);
      }
      const Span span{step.range->start, step.range->end};
      if (window_.overlap(span) < span.end - span.start) {
        candidate.verdict = std::max(candidate.verdict, Verdict::kIncomplete);
      }
      if (span.end < dry_run_until_) {
        candidate.verdict = Verdict::kNoStep;
      }
    }
    for (Candidate& candidate : candidates) {
      std::reverse(candidate.ranges.begin(), candidate.ranges.end());
    }
    std::reverse(candidates.begin(), candidates.end());
    return candidates;
  }

  // A `break` may come before or after a step's work. The step counts if it did as much as another.
  void settle_interrupted(std::vector<Candidate>& candidates) const {
    const auto is_in_doubt = [](const Candidate& c) { return c.verdict == Verdict::kInterrupted; };
    if (std::none_of(candidates.begin(), candidates.end(), is_in_doubt)) {
      return;
    }
    std::unordered_map<Index, std::size_t> smallest;
    for (const Candidate& candidate : candidates) {
      if (const Range& step = *candidate.ranges[0]->range;
          candidate.verdict == Verdict::kComplete) {
        const std::size_t size = size_of({step.start, step.end});
        auto& least = smallest.try_emplace(step.name, size).first->second;
        least = std::min(least, size);
      }
    }
    for (Candidate& candidate : candidates) {
      const Range& step = *candidate.ranges[0]->range;
      if (is_in_doubt(candidate) && size_of({step.start, step.end}) >= smallest[step.name]) {
        candidate.verdict = Verdict::kComplete;
      }
    }
  }

  void take(const Candidate& candidate, Index thread) {
    const StepRange& last = *candidate.ranges.back();
    const bool is_kept = whole_ && candidate.verdict != Verdict::kNoStep;
    if (candidate.verdict == Verdict::kComplete || is_kept) {
      const bool is_found = last.kind != kNone;
      result_.complete.push_back({is_found ? last.kind : last.range->name, is_found, {}});
      auto& parts = result_.complete.back().parts;
      const StepRange* before = nullptr;
      for (const StepRange* step : candidate.ranges) {
        if (before == nullptr || step != before + 1) {
          parts.push_back({{step->range->start, 0}, step->range});
        }
        parts.back().span.end = step->range->end;
        before = step;
      }
      return;
    }
    result_.compiling += candidate.verdict == Verdict::kCompiled ? 1 : 0;
    for (const StepRange* step : candidate.ranges) {
      const Range& range = *step->range;
      const bool is_interrupted = candidate.verdict == Verdict::kInterrupted;
      const bool has_its_wait = is_interrupted || candidate.verdict == Verdict::kNoStep;
      const Span span = has_its_wait ? with_wait(range) : window_.clip({range.start, range.end});
      leave_out(span, thread, step == &last && candidate.verdict == Verdict::kIncomplete);
      result_.incomplete += is_interrupted ? 1 : 0;
    }
  }

  // torch.profiler's steps follow each other, so a gap in their numbers is one that is damaged.
  void leave_out_missing(const std::vector<StepRange>& ranges, Index thread) {
    for (std::size_t at = 1; at < ranges.size(); ++at) {
      const Range& before = *ranges[at - 1].range;
      const Range& after = *ranges[at].range;
      if (process_.step_source == StepSource::kProfiler &&
          after.number > before.number.value_or(0) + 1) {
        leave_out({before.end + 1, after.start - 1}, thread, true);
      }
    }
  }

  // Work with no record of its launch may be what a launch seems to have lost.
  [[nodiscard]] bool is_damaged(const CompleteStep& step) const {
    const auto time_of_loss = [](const LostLaunch& launch) { return launch.time; };
    const auto time_of_launch = [](const Work& work) { return work.launch.time; };
    std::ptrdiff_t lost = 0;
    std::ptrdiff_t launched = 0;
    for (const StepPart& part : step.parts) {
      lost += first_from(process_.lost_launches, part.span.end, time_of_loss) -
              first_from(process_.lost_launches, part.span.start, time_of_loss);
      const auto first = first_from(process_.work, part.span.start, time_of_launch);
      const auto last = first_from(process_.work, part.span.end, time_of_launch);
      lost -= std::count_if(first, last, [](const Work& w) { return w.launch.thread == kNone; });
      launched += last - first;
    }
    return 100 * lost > launched;
  }

  // A step that lost more than a hundredth of its launches would pull the averages down. If all
  // did, they are all there is to show.
  void leave_out_damaged() {
    if (whole_ || process_.lost_launches.empty()) {
      return;
    }
    auto& steps = result_.complete;
    const auto damaged = std::stable_partition(steps.begin(), steps.end(),
                                               [this](auto& step) { return !is_damaged(step); });
    if (damaged == steps.begin()) {
      return;
    }
    for (auto step = damaged; step != steps.end(); ++step, ++result_.damaged) {
      for (const StepPart& part : step->parts) {
        leave_out(part.span, part.range->thread, false);
      }
    }
    steps.erase(damaged, steps.end());
  }

  // Recording began in the middle of the loop, as with nsys --delay: the first step has no range.
  void leave_out_head(const StepRange& first, Index thread) {
    if (first.range->number.value_or(0) > 0) {
      leave_out({kEarliest, with_wait(*first.range).start - 1}, thread, first.kind == kNone);
    }
  }

  void leave_out(Span span, Index thread, bool is_worth_a_note) {
    if (!whole_) {
      result_.left_out.push_back({span, thread});
      result_.incomplete += is_worth_a_note && size_of(span) > 0 ? 1 : 0;
    }
  }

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

  const Process& process_;
  const Strings& strings_;
  const Spans& window_;
  bool whole_;
  std::map<Index, std::vector<StepRange>> threads_;
  std::vector<Index> has_open_step_;
  Time dry_run_until_ = kEarliest;
  ProcessSteps result_;
};

}  // namespace

bool is_loop_data(const Range& range, const Strings& strings) {
  return strings[range.domain] == wire::kLoopDomain && strings[range.name] == wire::kDataRange;
}

ProcessSteps read_steps(const Process& process, const Strings& strings, const Spans& window,
                        bool has_window, bool whole) {
  return Reader(process, strings, window, whole).read(has_window);
}

}  // namespace torch_nvtx::report
