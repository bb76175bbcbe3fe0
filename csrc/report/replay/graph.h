// A rank's steps as a graph of dependencies. It knows no file format, and holds no pointer, so it
// can be sent to the process that replays all ranks together.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "report/events/spans.h"

namespace torch_nvtx::report {

// Why a node takes its time, as bits. A change takes some of them away.
inline constexpr unsigned kData = 1U << 0U;
inline constexpr unsigned kSyncs = 1U << 1U;
inline constexpr unsigned kLaunches = 1U << 2U;
inline constexpr unsigned kHostCopies = 1U << 3U;
inline constexpr unsigned kCommunication = 1U << 4U;
inline constexpr unsigned kRecomputing = 1U << 5U;
inline constexpr unsigned kStragglers = 1U << 6U;
inline constexpr unsigned kAnyCopies = 1U << 7U;
// No node has this. Collectives take no time, but ranks still wait for each other in them.
inline constexpr unsigned kTransfers = 1U << 8U;
inline constexpr unsigned kCollecting = 1U << 9U;  // garbage

// It begins when both of its edges allow, and never before the nodes that they come from began.
// One with no edge begins at the origin.
struct Node {
  enum Kind : std::uint8_t {
    kCpu,   // a stretch of a lane's time
    kWait,  // a lane's call that waits for the second edge; its length is what it takes after that
    kWork,  // on the GPU. The first edge is its launch, and the second its stream.
    kJoin,  // a stream waits for another
    kBegins,  // these two are the edges of a period on its lane
    kEnds,
  };

  Time length = 0;
  std::array<Index, 2> from{kNone, kNone};
  std::array<std::int32_t, 2> lag{};  // after the end of each
  Index period = kNone;               // that is not over until this work is, or kInNoStep
  float faster = 1;                   // by the user's factors
  std::uint16_t causes = 0;
  Kind kind = kCpu;
  std::uint8_t precision = 3;  // as the enum Precision
  std::uint8_t line = 0;       // one more than its place among the rank's costly lines, or 0

  [[nodiscard]] bool is_sync() const { return kind == kWait && (causes & kSyncs) != 0; }
};

// Work that is left out, and holds up the steps after it.
inline constexpr Index kInNoStep = kNone - 1;

// A lane is a thread that has steps, together with the threads that it hands its work to.
struct GraphPeriod {
  Index lane;
  Index kind;
};

struct GraphCollective {
  Index node;
  Index kind;  // of step, or kNone
  Time start;  // as measured
};

struct Graph {
  std::vector<Node> nodes;  // each after those that it depends on
  std::vector<GraphPeriod> periods;
  std::vector<GraphCollective> collectives;
  Index lanes = 0;
  Index kinds = 1;
};

// When each node ran, from the origin, and the time that counts for each period.
struct Schedule {
  struct Counted {
    Span span{0, 0};
    Index last = kNone;  // the node with which it ends
  };

  std::vector<Span> nodes;
  std::vector<Counted> periods;
};

// Works out a schedule's periods as its nodes come in. A step lasts until the last work that it
// launched has ended, and the next one's time begins only then.
class PeriodClock {
 public:
  PeriodClock(const Graph& graph, Schedule& schedule)
      : graph_(&graph), schedule_(&schedule), lanes_done_(graph.lanes, kEarliest) {
    schedule.periods.assign(graph.periods.size(), {{kEarliest, kEarliest}, kNone});
  }

  void add(Index index) {
    const Node& node = graph_->nodes[index];
    const Time end = schedule_->nodes[index].end;
    if (node.period == kNone || node.period == kInNoStep) {
      others_done_ = node.period == kInNoStep ? std::max(others_done_, end) : others_done_;
      return;
    }
    Schedule::Counted& period = schedule_->periods[node.period];
    Time& lane_done = lanes_done_[graph_->periods[node.period].lane];
    if (node.kind == Node::kBegins) {
      period.span.start = std::max({end, lane_done, others_done_});
    } else if (end > period.span.end) {
      period.span.end = end;
      period.last = index;
    }
    if (node.kind == Node::kEnds) {
      period.span.start = std::min(period.span.start, period.span.end);
      lane_done = std::max(lane_done, period.span.end);
    }
  }

 private:
  const Graph* graph_;
  Schedule* schedule_;
  std::vector<Time> lanes_done_;
  Time others_done_ = kEarliest;
};

// A period's time on its critical path: the CPU's work, the GPU's, communication, and waiting for
// data or for work to start.
using PathSplit = std::array<Time, 4>;

inline std::size_t part_of_path(const Node& node) {
  if ((node.causes & kCommunication) != 0) {
    return 2;
  }
  if (node.kind == Node::kWork) {
    return 1;
  }
  return node.kind == Node::kCpu && (node.causes & kData) == 0 ? 0 : 3;
}

// Goes back from a period's end along the edges that held each node up, and calls `visit` with each
// node, its span, and the part of that in which it had not yet begun. The spans tile the period.
// `ignored` has the causes that were taken away.
template <typename Visit>
void walk_critical_path(const Graph& graph, const Schedule& schedule, Index period,
                        std::uint16_t ignored, Visit visit) {
  const auto [whole, last] = schedule.periods[period];
  Time until = whole.end;
  for (Index index = last; index != kNone && until > whole.start;) {
    const Node& node = graph.nodes[index];
    const auto ready = [&](std::size_t edge) {
      const bool is_cut = edge == 1 && node.is_sync() && (ignored & kSyncs) != 0;
      const Index from = node.from.at(edge);
      return from != kNone && !is_cut ? schedule.nodes[from].end + node.lag.at(edge) : kEarliest;
    };
    const Index before = node.from.at(ready(1) > ready(0) ? 1 : 0);
    const Time from =
        std::clamp(before != kNone ? schedule.nodes[before].end : whole.start, whole.start, until);
    if (from < until) {
      visit(index, Span{from, until}, std::clamp(schedule.nodes[index].start, from, until) - from);
    }
    until = from;
    index = before;
  }
}

}  // namespace torch_nvtx::report
