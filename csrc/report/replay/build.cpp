#include "report/replay/build.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "report/replay/streams.h"

namespace torch_nvtx::report {
namespace {

constexpr Time kMicrosecond = 1000;
// What an edge takes if it did not hold its node up, and so was not measured.
constexpr Time kUsualLaunch = 5 * kMicrosecond;
constexpr Time kUsualGap = kMicrosecond;
// The clocks of CPU and GPU may disagree by this much. A shorter call has not waited either.
constexpr Time kSkew = 20 * kMicrosecond;
// What begins this soon after some work has ended was probably waiting for it.
constexpr Time kReaction = 100 * kMicrosecond;
// Work that starts later than this after all that it is known to wait for is not understood. Such
// a delay is left out of the graph, so that a replay which lacks much is seen to be wrong.
constexpr Time kLongestDelay = kMillisecond;
// A lane that makes no call for this long may be in a wait that the profiler does not record. That
// work of this length ends just before the next call is hardly chance.
constexpr Time kSilence = 20 * kMillisecond;

std::int32_t as_lag(Time time) {
  constexpr Time kMost = std::numeric_limits<std::int32_t>::max();
  return static_cast<std::int32_t>(std::clamp(time, -kMost, kMost));
}

// The one that holds this time, or plain work up to the next. `place` only moves on.
Segment segment_at(const std::vector<Segment>& segments, std::size_t& place, Time time) {
  while (place < segments.size() && segments[place].span.end <= time) {
    ++place;
  }
  const Time next = place < segments.size() ? segments[place].span.start : kLatest;
  return next <= time ? segments[place] : Segment{{time, next}, kLaunches, 1};
}

// Something on the CPU that launches no work.
struct Moment {
  enum Kind : std::uint8_t { kPeriodEnds, kPeriodBegins, kCall, kSilence };

  Time time;
  Kind kind;
  Index period;
  const Call* call;
};

class Builder {
 public:
  Builder(const Rank& rank, const std::vector<Period>& periods, const Lanes& lanes,
          const Factors& factors)
      : rank_(rank),
        coverage_(rank.coverage),
        names_(rank.events.strings),
        periods_(periods),
        lanes_(lanes),
        factors_(factors),
        work_(all_work(rank.coverage)),
        streams_(work_),
        states_(lanes.count()),
        threads_(rank.events.threads.size()),
        period_of_part_(rank.coverage.parts.size(), kNone) {}

  BuiltGraph build() {
    const std::vector<Moment> moments = find_moments();
    built_.origin = moments.front().time;
    built_.nodes_of_work.resize(coverage_.work.size());
    graph().nodes.reserve((2 * work_.size()) + (2 * moments.size()));
    times().reserve(graph().nodes.capacity());
    auto next = moments.begin();
    for (Index index = 0; index < work_.size(); ++index) {
      const Time time = work_[index]->launch.time;
      for (; next != moments.end() && next->time <= time; ++next) {
        reach(*next);
      }
      launch(index);
    }
    std::for_each(next, moments.end(), [this](const Moment& moment) { reach(moment); });
    find_collectives_on_cpu();
    PeriodClock clock(graph(), built_.measured);
    for (Index index = 0; index < times().size(); ++index) {
      clock.add(index);
    }
    return std::move(built_);
  }

 private:
  struct LaneState {
    Index node = kNone;
    Index before_wait = kNone;  // the node before its last wait
    std::size_t segment = 0;
    std::size_t at_line = 0;
    int depth = 0;  // of periods
  };
  struct ThreadState {
    const Work* last_work = nullptr;
    Index last_node = kNone;              // of that work
    Index last_call = kNone;              // that launched it
    Index anchor = kNone;                 // the lane's node at that launch
    bool has_made_a_stream_wait = false;  // since then, and the profile does not say for what
  };

  static std::vector<const Work*> all_work(const Coverage& coverage) {
    std::vector<const Work*> all;
    all.reserve(coverage.work.size() + coverage.left_out.work.size());
    for (const auto* list : {&coverage.left_out.work, &coverage.work}) {
      std::transform(list->begin(), list->end(), std::back_inserter(all),
                     [](auto& w) { return &w; });
    }
    sort_unless_sorted(
        all, [](const Work* a, const Work* b) { return a->launch.time < b->launch.time; });
    return all;
  }

  Graph& graph() { return *built_.graph; }
  std::vector<Span>& times() { return built_.measured.nodes; }
  Time end_of(Index node) { return node != kNone ? times()[node].end + built_.origin : kEarliest; }

  Index add(const Node& node, Span span) {
    graph().nodes.push_back(node);
    times().push_back({span.start - built_.origin, span.end - built_.origin});
    return static_cast<Index>(times().size() - 1);
  }

  // It ends at this time, whatever else changes.
  Index add_fixed(Time time) {
    return add({time - built_.origin}, {std::min(time, built_.origin), time});
  }

  const Call* call_of(const Launch& launch) const {
    const Events& events = rank_.events;
    return launch.call != kNone
               ? &events.processes[events.threads[launch.thread].process].calls[launch.call]
               : nullptr;
  }

  std::vector<Moment> find_moments() {
    std::vector<Moment> moments;
    graph().lanes = lanes_.count();
    graph().kinds = std::max<Index>(static_cast<Index>(coverage_.kinds.size()), 1);
    for (const Period& period : periods_) {
      const auto index = static_cast<Index>(graph().periods.size());
      const Index lane = lanes_.of(period.part.thread);
      graph().periods.push_back({lane != kNone ? lane : 0, period.part.kind});
      // Work that is launched as a step ends is the step's, unless the next begins just then.
      const Span span = period.part.span;
      moments.push_back({span.start, Moment::kPeriodBegins, index, nullptr});
      moments.push_back(
          {span.end, span.start < span.end ? Moment::kPeriodEnds : Moment::kCall, index, nullptr});
      if (period.index != kNone) {
        period_of_part_[period.index] = index;
      }
    }
    std::vector<Time> edges(moments.size());
    std::transform(moments.begin(), moments.end(), edges.begin(), [](auto& m) { return m.time; });
    sort_unless_sorted(edges, std::less<>());
    for (const Index index : rank_.processes) {
      add_calls(rank_.events.processes[index], moments);
      add_silences(rank_.events.processes[index], edges, moments);
    }
    std::stable_sort(moments.begin(), moments.end(), [](const Moment& a, const Moment& b) {
      return std::tie(a.time, a.kind) < std::tie(b.time, b.kind);
    });
    return moments;
  }

  void add_calls(const Process& process, std::vector<Moment>& moments) {
    std::unordered_map<std::int64_t, const StreamUse*> uses;
    for (const StreamUse& use : process.stream_uses) {
      uses[use.correlation] = &use;
    }
    std::vector<bool> launches(process.calls.size());
    for (const Work& work : process.work) {
      if (work.launch.call != kNone) {
        launches[work.launch.call] = true;
      }
    }
    for (std::size_t at = 0; at < process.calls.size(); ++at) {
      const Call& call = process.calls[at];
      if (launches[at] || process.capturing.contains(call.start)) {
        continue;
      }
      const auto use = uses.find(call.correlation);
      const Traits traits = names_.of(call);
      if (use != uses.end()) {
        uses_[&call] = use->second;
      } else if (!traits.has(Trait::kSynchronizes) && !traits.has(Trait::kMakesStreamWait) &&
                 call.end - call.start < kReaction) {
        continue;
      }
      moments.push_back({call.start, Moment::kCall, kNone, &call});
    }
  }

  // None crosses one of the periods' edges.
  void add_silences(const Process& process, const std::vector<Time>& edges,
                    std::vector<Moment>& moments) {
    std::vector<Time> last_call(lanes_.count(), kLatest);
    for (const Call& call : process.calls) {
      if (!lanes_.is_on_lane(call.thread)) {
        continue;
      }
      Time& since = last_call[lanes_.of(call.thread)];
      if (since <= call.start - kSilence) {
        const auto edge = std::lower_bound(edges.begin(), edges.end(), since);
        if (edge == edges.end() || *edge > call.start) {
          Call& silence = silences_.emplace_back(call);
          silence.start = since;
          silence.end = call.start;
          moments.push_back({since, Moment::kSilence, kNone, &silence});
        }
      }
      since = since == kLatest ? call.end : std::max(since, call.end);
    }
  }

  Index lane_of(Index thread) const {
    const Index lane = lanes_.of(thread);
    return lane != kNone ? lane : latest_lane_;
  }

  // Adds the lane's CPU time up to this moment, and returns its last node by then.
  Index advance(Index lane, Time time) {
    LaneState& state = states_[lane];
    if (state.node == kNone) {
      return state.node = state.before_wait = add_fixed(time);
    }
    if (time < end_of(state.node)) {  // another thread of the lane acts while this one waits
      return graph().nodes[state.node].kind == Node::kWait ? state.before_wait : state.node;
    }
    for (Time now = end_of(state.node); now < time; now = end_of(state.node)) {
      const Segment piece = segment_at(lanes_.segments(lane), state.segment, now);
      const bool is_work = (piece.causes & kLaunches) != 0;
      const Segment at_line =
          is_work ? segment_at(lanes_.at_lines(lane), state.at_line, now) : piece;
      Node node{std::min({piece.span.end, at_line.span.end, time}) - now, {state.node, kNone}};
      node.line = state.depth > 0 ? at_line.line : 0;
      // What lies in no step stays as it is.
      node.causes = state.depth > 0 ? piece.causes : 0;
      node.faster = state.depth > 0 ? piece.faster : 1;
      state.node = add(node, {now, now + node.length});
      if (node.causes == kCommunication) {
        cpu_collectives_.push_back(state.node);
      }
    }
    return state.node;
  }

  void reach(const Moment& moment) {
    if (moment.kind == Moment::kSilence) {
      wait_if_blocked(*moment.call, kSilence);
      return;
    }
    if (moment.call != nullptr) {
      make_call(*moment.call);
      return;
    }
    const Index lane = graph().periods[moment.period].lane;
    const bool begins = moment.kind == Moment::kPeriodBegins;
    LaneState& state = states_[lane];
    advance(lane, moment.time);
    Node node{0, {state.node, kNone}, {}, moment.period};
    node.kind = begins ? Node::kBegins : Node::kEnds;
    state.node = add(node, {end_of(state.node), end_of(state.node)});
    state.depth += begins ? 1 : -1;
    latest_lane_ = begins ? lane : latest_lane_;
  }

  // A node that ends when both have.
  Index join(Index first, Index second) {
    if (first == kNone || second == kNone || first == second) {
      return std::min(first, second);
    }
    Node node{0, {first, second}};
    node.kind = Node::kJoin;
    const Time end = std::max(end_of(first), end_of(second));
    return add(node, {end, end});
  }

  void make_call(const Call& call) {
    const auto found = uses_.find(&call);
    const StreamUse* use = found != uses_.end() ? found->second : nullptr;
    const Traits traits = names_.of(call);
    if (traits.has(Trait::kSynchronizes)) {
      wait(call, awaited_by(call, use), kSyncs);
    } else if (use != nullptr && use->kind == StreamUse::kRecordsEvent) {
      events_[use->event] = streams_.tail_on_any_device(use->device, use->stream);
    } else if (use != nullptr && use->kind == StreamUse::kStreamWaits &&
               events_.count(use->event) > 0) {
      Index& tail = streams_.tail(use->device, use->stream);
      tail = join(tail, events_[use->event]);
    } else if (traits.has(Trait::kMakesStreamWait)) {
      threads_[call.thread].has_made_a_stream_wait = true;
    } else if (is_held_up_by_collective(call)) {
      wait(call, kNone, kCommunication | kStragglers | kLaunches);
    } else {
      wait_if_blocked(call);
    }
  }

  // Calls such as cudaMalloc need the device, and a collective that spins there keeps them waiting.
  bool is_held_up_by_collective(const Call& call) const {
    constexpr std::size_t kMostTries = 16;
    const auto& all = built_.collectives;
    const auto latest = all.end() - static_cast<std::ptrdiff_t>(std::min(all.size(), kMostTries));
    return call.end - call.start >= kSilence && std::any_of(latest, all.end(), [&](auto& each) {
             return each.span.start <= call.start && call.end < each.span.end;
           });
  }

  // What a synchronize waited for, of the work that had ended as it returned.
  Index awaited_by(const Call& call, const StreamUse* use) {
    const auto if_over = [&](Index node) {
      return end_of(node) <= call.end + kSkew ? node : kNone;
    };
    if (use != nullptr && use->kind == StreamUse::kWaitsForStream) {
      return if_over(streams_.tail_on_any_device(use->device, use->stream));
    }
    if (use != nullptr && use->kind == StreamUse::kWaitsForEvent && events_.count(use->event) > 0) {
      return if_over(events_[use->event]);
    }
    Index awaited = streams_.last_to_end_in({call.start, call.end + kSkew});
    const Traits traits = names_.of(call);
    if (traits.has(Trait::kSynchronizesDevice)) {
      for (const auto& [stream, tail] : streams_.tails()) {
        awaited = join(awaited, if_over(tail));
      }
    } else if (const Work* last = threads_[call.thread].last_work;
               last != nullptr && !traits.has(Trait::kSynchronizesEvent)) {
      awaited = join(awaited, if_over(streams_.tail(last->device, last->stream)));
    }
    return awaited;
  }

  // A long call that returns just as some work ends has waited, as for room in a full queue.
  void wait_if_blocked(const Call& call, Time shortest_work = 0) {
    if (call.end - call.start >= kReaction) {
      const Span just_before{std::max(call.start + kSkew, call.end - kReaction), call.end};
      const Index awaited = streams_.last_to_end_in(just_before);
      if (awaited != kNone && graph().nodes[awaited].length >= shortest_work) {
        wait(call, awaited, 0);
      }
    }
  }

  void wait(const Call& call, Index awaited, std::uint16_t causes) {
    if (!lanes_.is_on_lane(call.thread)) {
      return;
    }
    LaneState& state = states_[lanes_.of(call.thread)];
    advance(lanes_.of(call.thread), call.start);
    const Time since = end_of(state.node);
    if (call.end <= since) {
      return;
    }
    const Time ready = std::clamp(end_of(awaited), since, call.end);
    Node node{call.end - ready, {state.node, awaited}};
    node.lag[1] = awaited != kNone ? as_lag(std::min<Time>(ready - end_of(awaited), 0)) : 0;
    node.kind = Node::kWait;
    node.causes = state.depth > 0 ? causes : 0;
    state.before_wait = state.node;
    state.node = add(node, {ready, call.end});
  }

  // The node after which the work is on its way to the GPU. A copy may keep its call waiting.
  Index hand_over(const Work& work, const Call* call, bool blocks) {
    const Launch& launch = work.launch;
    if (launch.time == kEarliest) {
      return add_fixed(work.start);
    }
    Time time = launch.time;
    if (call != nullptr && threads_[launch.thread].last_call == launch.call) {
      return threads_[launch.thread].anchor;  // a graph's kernels share their launch
    }
    if (call != nullptr && !blocks && lanes_.is_on_lane(launch.thread)) {
      if (work.start > call->end + kReaction) {
        wait_if_blocked(*call);
      }
      time = std::clamp(work.start, call->start, call->end);
    }
    const Index before = advance(lane_of(launch.thread), time);
    if (end_of(before) >= time) {
      return before;
    }
    Node node{time - end_of(before), {before, kNone}};
    node.kind = Node::kJoin;
    return add(node, {end_of(before), time});
  }

  // Where the profile lacks a stream's waits, two signs show them.
  Index infer_wait(const Work& work, Index anchor, Index tail) {
    const ThreadState* thread =
        work.launch.thread != kNone ? &threads_[work.launch.thread] : nullptr;
    const Time ready = std::max(end_of(anchor), end_of(tail));
    if (thread != nullptr && thread->has_made_a_stream_wait && thread->last_work != nullptr &&
        thread->last_work->stream != work.stream && thread->last_work->end <= work.start) {
      tail = join(tail, thread->last_node);
    }
    if (const Time known = std::max(ready, end_of(tail)); work.start > known + kSkew) {
      tail = join(
          tail, streams_.last_to_end_in({std::max(known + 1, work.start - kReaction), work.start}));
    }
    built_.inferred += std::max<Time>(end_of(tail) - ready, 0);
    return tail;
  }

  Node describe(const Work& work) {
    Node node{work.end - work.start};
    node.kind = Node::kWork;
    if (work.place == kNone || (work.part != kNone && work.part == coverage_.outside)) {
      node.period =
          work.launch.thread != kNone || work.launch.time == kEarliest ? kInNoStep : kNone;
      return node;
    }
    if (coverage_.steps.empty()) {
      node.period = 0;
    } else if (coverage_.counts_for_its_step(work)) {
      // A loader's thread runs at times that a replay can only guess, so its work holds up a step
      // only if it did so.
      const Index period = period_of_part_[work.part];
      node.period = lanes_.is_on_lane(work.launch.thread) || work.end == periods_[period].done
                        ? period
                        : kNone;
    }
    const Cell& cell = rank_.placement.cell_at(work.place);
    const Traits traits = names_.of(work);
    const bool crosses = traits.has(Trait::kToDevice) || traits.has(Trait::kToHost);
    node.causes = static_cast<std::uint16_t>(
        (communicates(work) ? kCommunication : 0U) | (work.is_copy ? kAnyCopies : 0U) |
        (crosses ? kHostCopies : 0U) | (cell.phase == kRecompute ? kRecomputing : 0U));
    node.faster = factors_.of_row(cell.row) *
                  factors_.classes.at(static_cast<std::size_t>(work.kernel_class));
    node.precision = static_cast<std::uint8_t>(names_.precision_of(work));
    return node;
  }

  void launch(Index index) {
    const Work& work = *work_[index];
    const Call* call = call_of(work.launch);
    const bool blocks = call != nullptr && work.is_copy && work.start < call->end &&
                        call->end - call->start > kSkew;
    const Index anchor = hand_over(work, call, blocks);
    const Index tail = infer_wait(work, anchor, streams_.tail(work.device, work.stream));

    // The edge that held it up gets the lag that was measured.
    Node node = describe(work);
    node.from = {anchor, tail};
    const Time after_launch = work.start - end_of(anchor);
    const Time after_stream = tail != kNone ? work.start - end_of(tail) : kLatest;
    const bool stood_in_queue = after_stream < after_launch;
    const Time delay = std::min(after_launch, after_stream);
    // A loader's kernels give way to the model's, which is no riddle.
    const bool is_loaders = work.launch.thread != kNone && !lanes_.is_on_lane(work.launch.thread);
    const Time kept = delay <= kLongestDelay || blocks || is_loaders ? delay : kUsualGap;
    node.lag = {as_lag(stood_in_queue ? std::min(after_launch, kUsualLaunch) : kept),
                as_lag(stood_in_queue ? kept : std::min(after_stream, kUsualGap))};
    const Index own = add(node, {work.start, work.end});

    streams_.tail(work.device, work.stream) = end_of(tail) > work.end ? join(tail, own) : own;
    streams_.set_node(index, own);
    if (work.place != kNone) {
      built_.nodes_of_work[static_cast<std::size_t>(&work - coverage_.work.data())] = own;
    }
    if (names_.of(work).kernel_class == KernelClass::kCommunication) {
      const Index kind = work.place != kNone ? rank_.placement.cell_at(work.place).kind : kNone;
      add_collective(own, kind, work.group, work.name);
    }
    if (work.launch.thread != kNone) {
      threads_[work.launch.thread] = {&work, own, work.launch.call, anchor, false};
    }
    if (blocks) {
      wait(*call, own, kSyncs);
    }
  }

  void add_collective(Index node, Index kind, Index group, Index kernel) {
    const Span span = times()[node];
    graph().collectives.push_back({node, kind, span.start});
    built_.collectives.push_back(
        {{span.start + built_.origin, span.end + built_.origin}, group, kernel});
  }

  // Without a GPU, a collective is the last stretch of communication before the next is called.
  void find_collectives_on_cpu() {
    std::vector<ValueMark> marks;
    for (const Index process : rank_.processes) {
      const auto& own = rank_.events.processes[process].details.groups;
      marks.insert(marks.end(), own.begin(), own.end());
    }
    sort_unless_sorted(marks,
                       [](const ValueMark& a, const ValueMark& b) { return a.time < b.time; });
    const auto mark_before = [&](std::size_t at) {
      const Time end = end_of(cpu_collectives_[at]);
      return first_from(marks, end, [](const ValueMark& mark) { return mark.time; });
    };
    for (std::size_t at = 0; at < cpu_collectives_.size(); ++at) {
      const auto after = mark_before(at);
      if (after != marks.begin() &&
          (at + 1 == cpu_collectives_.size() || mark_before(at + 1) != after)) {
        const Index node = cpu_collectives_[at];
        const auto period =
            first_from(periods_, end_of(node), [](auto& p) { return p.part.span.end; });
        add_collective(node, period != periods_.end() ? period->part.kind : kNone,
                       static_cast<Index>(std::prev(after)->value), kNone);
      }
    }
  }

  const Rank& rank_;
  const Coverage& coverage_;
  Names names_;
  const std::vector<Period>& periods_;
  const Lanes& lanes_;
  const Factors& factors_;
  std::vector<const Work*> work_;  // in the order of launch, with what is left out
  Streams streams_;
  std::vector<LaneState> states_;
  std::vector<ThreadState> threads_;
  std::vector<Index> period_of_part_;
  std::deque<Call> silences_;
  std::unordered_map<const Call*, const StreamUse*> uses_;
  std::unordered_map<std::int64_t, Index> events_;  // the node that each was last recorded after
  std::vector<Index> cpu_collectives_;              // nodes
  Index latest_lane_ = 0;
  BuiltGraph built_;
};

}  // namespace

BuiltGraph build_graph(const Rank& rank, const std::vector<Period>& periods, const Lanes& lanes,
                       const Factors& factors) {
  return Builder(rank, periods, lanes, factors).build();
}

}  // namespace torch_nvtx::report
