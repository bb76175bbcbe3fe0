// Finds the waits for data that no range names: a gap that ends in a step's first launch, if that
// is a copy to the device, or that ends as another thread has brought a batch there.
#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "report/meaning/interpret.h"
#include "wire/wire.h"

namespace torch_nvtx::report {
namespace {

// A shorter gap is the loop's own code, and so are gaps that together take this little of the
// steps.
constexpr Time kShortestWait = kMillisecond / 2;
constexpr Time kSmallestPart = 50;

// When the thread is known to do something else. No gap runs across the edge of a step.
Spans find_activity(const Process& process, const std::vector<Span>& steps,
                    const std::set<Time>& edges, Index thread) {
  std::vector<Span> spans;
  for (const Range& range : process.ranges) {
    const auto step = first_from(steps, range.start, [](Span span) { return span.start; });
    const bool holds_a_step = step != steps.end() && step->end <= range.end;
    if (range.thread == thread && range.closed && !holds_a_step) {
      spans.push_back({range.start, range.end});
    }
  }
  for (const Call& call : process.calls) {
    if (call.thread == thread) {
      spans.push_back({call.start, call.end});
    }
  }
  for (const Time edge : edges) {
    spans.push_back({edge, edge});
  }
  return Spans(std::move(spans));
}

Span longest_gap(const Spans& activity, const Spans& steps, Span span) {
  Span longest{0, 0};
  for (const Span gap : activity.gaps_in(span)) {
    const bool is_longer = gap.end - gap.start > longest.end - longest.start;
    longest = is_longer && steps.overlap(gap) == gap.end - gap.start ? gap : longest;
  }
  return longest;
}

bool ends_with_a_loaders_batch(const Names& names, const Process& process, Span gap) {
  bool copies = false;
  Time last = kEarliest;
  auto work = first_from(process.work, gap.start, [](auto& each) { return each.launch.time; });
  for (; work != process.work.end() && work->launch.time < gap.end; ++work) {
    copies = copies || names.of(*work).has(Trait::kToDevice);
    last = work->launch.time;
  }
  return copies && gap.end - last < kShortestWait;
}

}  // namespace

void find_unnamed_data_waits(Events& events, const Names& names, Process& process) {
  if (process.is_annotated_by_us || process.work.empty()) {
    return;
  }
  std::vector<Span> steps;
  std::set<Time> edges;
  Index thread = kNone;
  for (const Range& range : process.ranges) {
    if (range.role == Role::kPlain && names.of(Subject::kWords, range.name).has(Trait::kData)) {
      return;
    }
    if (range.role == Role::kStep && range.closed && (thread == kNone || thread == range.thread)) {
      thread = range.thread;
      steps.push_back({range.start, range.end});
      edges.insert({range.start, range.end});
    }
  }
  if (steps.empty()) {
    return;
  }
  const Spans activity = find_activity(process, steps, edges, thread);
  const Spans in_steps(steps);
  std::vector<Range> waits;
  Time waited = 0;
  Time previous = *edges.begin() - 1;  // launch
  for (const Work& work : process.work) {
    const Time time = work.launch.time;
    const Index launcher = work.launch.thread;
    if (launcher == kNone || (launcher != thread && !events.threads[launcher].is_autograd)) {
      continue;
    }
    const Time since = std::exchange(previous, std::max(previous, time));
    if (time - since < kShortestWait) {
      continue;
    }
    const auto edge = edges.upper_bound(since);
    const bool begins_a_step = edge != edges.end() && *edge <= time;
    const Span longest = longest_gap(activity, in_steps, {since, time});
    if (longest.end - longest.start >= kShortestWait &&
        ((begins_a_step && names.of(work).has(Trait::kToDevice)) ||
         ends_with_a_loaders_batch(names, process, longest))) {
      Range& wait = waits.emplace_back();
      wait.start = longest.start + 1;
      wait.end = longest.end - 1;
      waited += wait.end - wait.start;
      wait.thread = thread;
      wait.name = events.strings.intern("wait for data");
      wait.domain = events.strings.intern(wire::kLoopDomain);
    }
  }
  if (waited > in_steps.length() / kSmallestPart) {
    process.has_inferred_data_waits = true;
    insert_ranges(process, waits);
  }
}

}  // namespace torch_nvtx::report
