// Finds the steps of a profile that marks none: the rounds of a range that repeats.
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <unordered_set>
#include <utility>
#include <vector>

#include "report/meaning/interpret.h"
#include "wire/wire.h"

namespace torch_nvtx::report {
namespace {

constexpr std::size_t kFewestRounds = 2;

struct Occurrence {
  const Range* range;
  const Range* parent;  // a round ends with the next occurrence in the same one
};

using Series = std::vector<Occurrence>;

// The last of a loop has no next start. It is a round only if the range fills the others.
std::vector<Span> rounds_of(const Series& series) {
  const auto is_last = [&series](std::size_t at) {
    return at + 1 == series.size() || series[at + 1].parent != series[at].parent;
  };
  double inside = 0;
  double between = 0;
  for (std::size_t at = 0; at < series.size(); ++at) {
    if (const Range& range = *series[at].range; !is_last(at)) {
      inside += static_cast<double>(range.end - range.start);
      between += static_cast<double>(series[at + 1].range->start - range.end);
    }
  }
  std::vector<Span> rounds;
  for (std::size_t at = 0; at < series.size(); ++at) {
    if (const Range& range = *series[at].range; !is_last(at)) {
      rounds.push_back({range.start, series[at + 1].range->start});
    } else if (between <= inside / 20) {
      rounds.push_back({range.start, range.end});
    }
  }
  return rounds;
}

std::string without_numbers(const std::string& name) {
  std::string pattern;
  bool is_in_number = false;
  for (const char character : name) {
    const bool is_digit = character >= '0' && character <= '9';
    if (!std::exchange(is_in_number, is_digit) || !is_digit) {
      pattern += is_digit ? '*' : character;
    }
  }
  return pattern;
}

// Calls `visit` with each closed range of the thread, its parent and its depth. If that returns
// false, the ranges inside that one are skipped.
template <typename Visit>
void walk(const Process& process, Index thread, Visit visit) {
  std::vector<const Range*> open;
  Time skipped_until = kEarliest;
  for (const Range& range : process.ranges) {
    if (range.thread != thread || !range.closed || range.end <= skipped_until) {
      continue;
    }
    while (!open.empty() && open.back()->end < range.end) {
      open.pop_back();
    }
    if (visit(Occurrence{&range, open.empty() ? nullptr : open.back()}, open.size())) {
      open.push_back(&range);
    } else {
      skipped_until = range.end;
    }
  }
}

// Measures the part of the job that a span holds: by the GPU time launched in it, or else by time.
// Collectives do not count, since they mostly wait.
class Shares {
 public:
  Shares(const Process& process, Index thread) : work_(&process.work), before_{0} {
    for (const Work& work : process.work) {
      const Time time =
          work.kernel_class != KernelClass::kCommunication ? work.end - work.start : 0;
      before_.push_back(before_.back() + static_cast<double>(time));
    }
    walk(process, thread, [this](Occurrence each, std::size_t /*depth*/) {
      whole_ = {std::min(whole_.start, each.range->start), std::max(whole_.end, each.range->end)};
      return false;
    });
  }

  [[nodiscard]] double of(Span span) const {
    if (work_->empty()) {
      return static_cast<double>(span.end - span.start) /
             static_cast<double>(std::max<Time>(whole_.end - whole_.start, 1));
    }
    const double time = before_[launches_before(span.end)] - before_[launches_before(span.start)];
    return time / std::max(before_.back(), 1.0);
  }

  // Whether most of them launch about as much as the median one.
  [[nodiscard]] bool are_alike(const std::vector<Span>& rounds) const {
    std::vector<std::size_t> counts(rounds.size());
    std::transform(rounds.begin(), rounds.end(), counts.begin(), [this](Span round) {
      return launches_before(round.end) - launches_before(round.start);
    });
    std::sort(counts.begin(), counts.end());
    const std::size_t median = counts[counts.size() / 2];
    const auto alike = std::count_if(counts.begin(), counts.end(), [median](std::size_t count) {
      return 10 * (std::max(count, median) - std::min(count, median)) <= median;
    });
    return 3 * static_cast<std::size_t>(alike) >= 2 * counts.size();
  }

 private:
  [[nodiscard]] std::size_t launches_before(Time time) const {
    const auto next = first_from(*work_, time, [](const Work& each) { return each.launch.time; });
    return static_cast<std::size_t>(next - work_->begin());
  }

  const std::vector<Work>* work_;
  std::vector<double> before_;
  Span whole_{kLatest, kEarliest};
};

// The ranges that may be a loop's, by depth, domain and name. Names that differ in a number are
// one series if that number is a counter, and not the index of a layer that runs again and again.
using Candidates = std::map<std::tuple<std::size_t, Index, std::string>, Series>;

Candidates candidates_of(const Events& events, const Names& names, const Process& process,
                         Index thread) {
  Candidates found;
  walk(process, thread, [&](Occurrence each, std::size_t depth) {
    const Range& range = *each.range;
    const Traits words = names.of(Subject::kWords, range.name);
    const bool is_layer = range.role == Role::kForward;
    if ((range.role == Role::kPlain || is_layer) && !words.has(Trait::kEpoch)) {
      const std::string& name = events.strings[range.name];
      found[{depth, range.domain, name}].push_back(each);
      if (std::string pattern = without_numbers(name); pattern != name && !is_layer) {
        found[{depth, range.domain, std::move(pattern)}].push_back(each);
      }
    }
    // What repeats inside a layer, an operator or one pass is no step.
    return range.role == Role::kPlain && !words.has(Trait::kForwardPass) &&
           !words.has(Trait::kBackwardPass);
  });
  for (auto entry = found.begin(); entry != found.end();) {
    const Series& series = entry->second;
    std::unordered_set<Index> different;
    for (const Occurrence& each : series) {
      different.insert(each.range->name);
    }
    const Index first = series.front().range->name;
    const bool is_one_name = events.strings[first] == std::get<2>(entry->first);
    const bool counts =
        different.size() == series.size() ||
        (different.size() > 1 && names.of(Subject::kWords, first).has(Trait::kIteration));
    entry = is_one_name || counts ? std::next(entry) : found.erase(entry);
  }
  return found;
}

// The outermost series whose rounds hold most of the job. Of siblings, the one that holds most by
// itself, or else the first. A wait for data comes last, since the first one holds the start-up.
std::pair<std::string, Series> choose_series(const Events& events, const Names& names,
                                             const Process& process, Index thread) {
  const Shares shares(process, thread);
  std::pair<std::string, Series> best;
  std::optional<std::tuple<std::size_t, bool, bool, Time, double>> best_place;
  for (const auto& [key, series] : candidates_of(events, names, process, thread)) {
    const auto& [depth, domain, name] = key;
    double held = 0;
    double in_rounds = 0;
    std::vector<Span> rounds;
    for (std::size_t at = 0; at < series.size(); ++at) {
      const Range& range = *series[at].range;
      held += shares.of({range.start, range.end});
      if (at > 0 && series[at - 1].parent == series[at].parent) {
        in_rounds += shares.of(rounds.emplace_back(Span{series[at - 1].range->start, range.start}));
      }
    }
    const auto count = static_cast<double>(rounds.size());
    if (rounds.size() < kFewestRounds || std::max(held, in_rounds * (count + 1) / count) <= 0.5) {
      continue;
    }
    // A library's calls repeat too. They mostly have a domain, and come at uneven distances.
    const Range& first = *series.front().range;
    const Traits words = names.of(Subject::kWords, first.name);
    const bool is_scripts = events.strings[domain].empty() || first.role == Role::kForward;
    if (!words.has(Trait::kIteration) && !(is_scripts && shares.are_alike(rounds))) {
      continue;
    }
    const std::tuple place(depth, words.has(Trait::kData), held <= 0.5, first.start, -count);
    if (!best_place || place < *best_place) {
      best_place = place;
      best = {name, series};
    }
  }
  return best;
}

// On the lead thread if it has any, and else on the first that has.
Series matching_series(const Events& events, const Process& process, Index lead,
                       const std::string& pattern) {
  std::unordered_map<Index, bool> known;
  const auto matches = [&](const Range& range) {
    const auto [entry, is_new] = known.try_emplace(range.name, false);
    if (const std::string& name = events.strings[range.name]; is_new) {
      entry->second = name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    }
    return entry->second && range.closed && !is_backward(range) && !range.in_backward;
  };
  Index thread = kNone;
  for (const Range& range : process.ranges) {
    thread = (thread == kNone || range.thread == lead) && matches(range) ? range.thread : thread;
  }
  Series series;
  walk(process, thread, [&](Occurrence each, std::size_t /*depth*/) {
    if (matches(*each.range)) {
      series.push_back(each);
    }
    return !matches(*each.range);
  });
  return series;
}

}  // namespace

void find_rounds(Events& events, const Names& names, Process& process, Index lead,
                 const StepPattern& step_range) {
  auto& ranges = process.ranges;
  std::pair<std::string, Series> chosen;
  if (step_range && !step_range->empty()) {
    // These take the place of the profile's own steps.
    const auto is_step = [](const Range& range) { return range.role == Role::kStep; };
    ranges.erase(std::remove_if(ranges.begin(), ranges.end(), is_step), ranges.end());
    process.step_source = StepSource::kNowhere;
    std::vector<Mark>& marks = process.marks;
    const auto is_about_steps = [&events](const Mark& mark) {
      const std::string& text = events.strings[mark.name];
      return text != wire::kCaptureEndMark && text != wire::kLimitMark;
    };
    marks.erase(std::remove_if(marks.begin(), marks.end(), is_about_steps), marks.end());
    chosen = {*step_range, matching_series(events, process, lead, *step_range)};
  } else if (!step_range && !process.is_annotated_by_us &&
             process.step_source == StepSource::kNowhere) {
    chosen = choose_series(events, names, process, lead);
  }
  std::vector<Range> steps;
  for (const Span round : rounds_of(chosen.second)) {
    Range& step = steps.emplace_back();
    step.start = round.start;
    step.end = round.end;
    step.number = steps.size() - 1;
    step.thread = chosen.second.front().range->thread;
    step.name = events.strings.intern(wire::kStepRange);
    step.domain = events.strings.intern(wire::kLoopDomain);
    step.role = Role::kStep;
  }
  if (!steps.empty()) {
    process.step_source = StepSource::kRounds;
    process.round_name = events.strings.intern(chosen.first);
    insert_ranges(process, steps);
  }
}

}  // namespace torch_nvtx::report
