#include "sampler/step_watch.h"

#include <algorithm>

namespace torch_nvtx {
namespace {

constexpr std::size_t kFewestSteps = 3;
constexpr std::int64_t kLeastExcess = 50'000'000;

// A long one keeps its end, which has the line.
void copy(const std::string& text, StepLog::Source& source) {
  source.fill(0);
  text.copy(source.data(), source.size() - 1,
            text.size() - std::min(text.size(), source.size() - 1));
}

void add(std::map<std::string, std::int64_t>& times, const std::string& line, std::int64_t time) {
  constexpr std::size_t kMostLines = 256;
  if (!line.empty() && (times.size() < kMostLines || times.count(line) > 0)) {
    times[line] += time;
  }
}

std::pair<std::string, std::int64_t> longest(const std::map<std::string, std::int64_t>& times) {
  const auto found = std::max_element(times.begin(), times.end(),
                                      [](auto& a, auto& b) { return a.second < b.second; });
  return found != times.end() ? std::pair(found->first, found->second)
                              : std::pair<std::string, std::int64_t>();
}

Cause cause_at(const Position& position, wire::Doing doing, bool may_wait_for_gpu) {
  if (position.is_loading) {
    return Cause::kDataWait;
  }
  if (position.innermost == Owner::kDistributed && !position.holds_gil) {
    return Cause::kStraggler;
  }
  const bool is_work =
      doing == wire::Doing::kProgram ||
      ((doing == wire::Doing::kNative || doing == wire::Doing::kOperator) && !may_wait_for_gpu);
  return is_work ? Cause::kCpuWork : Cause::kUnknown;
}

}  // namespace

class StepWatch::Change {
 public:
  explicit Change(StepLog& log) : log_(&log) {
    ++log.changes_begun;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  ~Change() { __atomic_store_n(&log_->changes_done, log_->changes_begun, __ATOMIC_RELEASE); }
  Change(const Change&) = delete;
  Change(Change&&) = delete;
  Change& operator=(const Change&) = delete;
  Change& operator=(Change&&) = delete;

 private:
  StepLog* log_;
};

std::int64_t StepWatch::median() const {
  auto sorted = durations_;
  const auto count = static_cast<std::ptrdiff_t>(std::min(measured_, sorted.size()));
  std::nth_element(sorted.begin(), sorted.begin() + ((count - 1) / 2), sorted.begin() + count);
  return *(sorted.begin() + ((count - 1) / 2));
}

void StepWatch::finish_step(std::int64_t steps, std::int64_t now, bool had_collectives) {
  const Change change(*log_);
  if (steps <= log_->steps) {  // the steps so far were a dry run
    measured_ = 0;
    has_median_ = false;
    log_->median = 0;
  } else if (is_measured_) {
    judge(now - log_->step_began);
  }
  log_->steps = steps;
  log_->step_began = now;
  log_->steps_with_collectives += had_collectives ? 1 : 0;
  log_->collectives = 0;
  is_measured_ = steps > 0;
  by_cause_ = {};
  by_source_.clear();
  by_caller_.clear();
}

void StepWatch::judge(std::int64_t duration) {
  const std::int64_t excess = duration - log_->median;
  if (has_median_ && excess >= std::max(log_->median, kLeastExcess)) {
    StepLog::SlowStep& slow = log_->slow.at(log_->slow_count++ % log_->slow.size());
    slow = {log_->steps, duration, cause_of(excess), {}};
    copy(slow.cause != Cause::kStarved ? source_of(excess) : "", slow.source);
  } else if (!by_source_.empty()) {
    usual_caller_ = by_caller_.empty() ? usual_caller_ : longest(by_caller_).first;
  }
  durations_.at(measured_++ % durations_.size()) = duration;
  constexpr std::size_t kEvery = 16;
  const bool is_due = measured_ < kEvery || measured_ % kEvery == 0;
  if (is_due && (measured_ >= kFewestSteps || !has_median_)) {
    log_->median = median();
    has_median_ = measured_ >= kFewestSteps;
  }
}

Cause StepWatch::cause_of(std::int64_t excess) const {
  // Samples taken during the first three are also counted as one of the others.
  for (const Cause cause : {Cause::kRecompile, Cause::kCollection, Cause::kStarved}) {
    if (2 * by_cause_.at(std::size_t(cause)) >= excess) {
      return cause;
    }
  }
  const auto* most =
      std::max_element(by_cause_.begin(), by_cause_.begin() + std::size_t(Cause::kCollection));
  return 2 * *most >= excess ? static_cast<Cause>(most - by_cause_.begin()) : Cause::kUnknown;
}

// The program's own line if that explains it, unless all its steps are under that line.
std::string StepWatch::source_of(std::int64_t excess) const {
  auto callers = by_caller_;
  callers.erase(usual_caller_);
  const auto [caller, callers_time] = longest(callers);
  const auto [source, time] = longest(by_source_);
  if (callers_time >= time && 4 * callers_time >= excess) {
    return caller;
  }
  return 4 * time >= excess ? source : "";
}

std::int64_t StepWatch::start_afresh() {
  const std::int64_t until_now = measured_ >= kFewestSteps ? median() : 0;
  measured_ = 0;
  is_measured_ = false;
  return until_now;
}

void StepWatch::add_sample(const Position& position, wire::Doing doing, std::int64_t covers,
                           std::int64_t collectives, bool may_wait_for_gpu) {
  const wire::Line& line = position.line;
  add_time(cause_at(position, doing, may_wait_for_gpu), covers);
  add(by_source_, line.source, covers);
  add(by_caller_, line.caller, covers);
  const Change change(*log_);
  const bool is_usual = line.caller.empty() || line.caller == usual_caller_;
  copy(is_usual ? line.source : line.caller, log_->source);
  log_->collectives = collectives;
}

}  // namespace torch_nvtx
