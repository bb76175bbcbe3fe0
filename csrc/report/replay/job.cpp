#include "report/replay/job.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

namespace torch_nvtx::report {

// Each rank runs on its own clock until it comes to a collective that another has not reached. A
// rank's lateness there is relative to when the collective's transfer began as measured, which
// compares ranks with no common clock.
class Job::Replay {
 public:
  Replay(const Job& job, const Change& change)
      : job_(job), change_(change), arrivals_(job.meetings_.size()) {
    for (const auto& graph : job.graphs_) {
      ranks_.emplace_back(*graph);
    }
  }

  std::vector<std::vector<Outcome>> run(bool with_path) {
    ready_.resize(ranks_.size());
    std::iota(ready_.begin(), ready_.end(), 0);
    for (Index stuck = 0; stuck < ranks_.size();) {
      while (!ready_.empty()) {
        const Index rank = ready_.back();
        ready_.pop_back();
        go_on(rank);
      }
      // Ranks may launch the collectives of two groups in different orders. Those that have come
      // then go ahead.
      if (const RankState& state = ranks_[stuck]; state.next < state.graph->nodes.size()) {
        meet(job_.stops_[stuck][state.stop].meeting);
      } else {
        ++stuck;
      }
    }
    std::vector<std::vector<Outcome>> outcomes;
    outcomes.reserve(ranks_.size());
    for (RankState& state : ranks_) {
      outcomes.push_back(finish(state, with_path));
    }
    return outcomes;
  }

 private:
  struct RankState {
    explicit RankState(const Graph& own) : graph(&own), clock(own, schedule), outcomes(own.kinds) {
      schedule.nodes.resize(own.nodes.size());
    }

    const Graph* graph;
    Schedule schedule;
    PeriodClock clock;
    std::vector<Outcome> outcomes;
    Index next = 0;
    std::size_t stop = 0;
    Time forgiven = 0;  // its clock is this much ahead, once it has been cured of lateness
    Time lateness = 0;  // of its last collective
  };
  struct Arrival {
    Index seat;
    Time lateness;
  };

  [[nodiscard]] Time changed(const Node& node, Time length) const {
    const unsigned transfers = (change_.without & kTransfers) != 0 ? kCommunication : 0;
    if ((node.causes & (change_.without | transfers)) != 0) {
      return 0;
    }
    const double factor =
        (change_.uses_factors ? node.faster : 1) * change_.by_precision[node.precision];
    return factor == 1 ? length
                       : static_cast<Time>(std::min(static_cast<double>(length) / factor, 1e15));
  }

  [[nodiscard]] Time start_of(const Node& node, const std::vector<Span>& times) const {
    const bool is_cut = node.is_sync() && (change_.without & kSyncs) != 0;
    Time start = node.from[0] == kNone ? 0 : kEarliest;
    for (std::size_t edge = 0; edge < (is_cut ? 1 : 2); ++edge) {
      if (const Index from = node.from[edge]; from != kNone) {
        const Time lag = node.lag[edge];
        // A launch may be stamped after its work, so only there the lag may reach further back.
        start = std::max({start, times[from].end + lag, edge == 1 ? times[from].start : kEarliest});
      }
    }
    return start;
  }

  void go_on(Index rank) {
    RankState& state = ranks_[rank];
    const std::vector<Stop>& stops = job_.stops_[rank];
    const bool meets = (change_.without & kCommunication) == 0;
    const std::uint8_t line = rank < change_.lines.size() ? change_.lines[rank] : 0;
    std::vector<Span>& times = state.schedule.nodes;
    for (; state.next < times.size(); state.clock.add(state.next++)) {
      const Node& node = state.graph->nodes[state.next];
      const Time start = start_of(node, times);
      const bool is_cured = line != 0 && node.line == line;
      times[state.next] = {start, start + (is_cured ? 0 : changed(node, node.length))};
      if (meets && state.stop < stops.size() && stops[state.stop].node == state.next) {
        arrive(state, stops[state.stop], start);
        return;
      }
    }
  }

  void arrive(const RankState& state, const Stop& stop, Time start) {
    const std::vector<Seat>& seats = job_.meetings_[stop.meeting];
    const Seat& seat = seats[stop.seat];
    const Time as_measured = state.graph->collectives[seat.collective].start + seat.wait;
    auto& [present, gone] = arrivals_[stop.meeting];
    present.push_back({stop.seat, start - state.forgiven - as_measured});
    if (present.size() + gone == seats.size()) {
      meet(stop.meeting);
    }
  }

  // A rank whose window began later starts with what the others had gained by then.
  void catch_up(const std::vector<Seat>& seats, std::vector<Arrival>& present) {
    const auto has_met = [&](Arrival each) { return ranks_[seats[each.seat].rank].stop > 0; };
    const auto earlier = std::find_if(present.begin(), present.end(), has_met);
    if (earlier == present.end()) {
      return;
    }
    const Time lateness = ranks_[seats[earlier->seat].rank].lateness;
    for (Arrival& each : present) {
      if (!has_met(each)) {
        each.lateness += lateness;
        ranks_[seats[each.seat].rank].forgiven -= lateness;
      }
    }
  }

  void meet(Index meeting) {
    const std::vector<Seat>& seats = job_.meetings_[meeting];
    std::vector<Arrival> present = std::exchange(arrivals_[meeting].first, {});
    arrivals_[meeting].second += present.size();
    catch_up(seats, present);
    const bool forgives = (change_.without & kStragglers) != 0;
    const auto deciding =
        present.begin() + static_cast<std::ptrdiff_t>((present.size() - 1) / (forgives ? 2 : 1));
    std::nth_element(present.begin(), deciding, present.end(),
                     [](Arrival a, Arrival b) { return a.lateness < b.lateness; });
    for (const auto [place, lateness] : present) {
      const Seat& seat = seats[place];
      RankState& state = ranks_[seat.rank];
      const Node& node = state.graph->nodes[state.next];
      const Time wait = deciding->lateness - lateness;
      Span& span = state.schedule.nodes[state.next];
      span.end = span.start + std::max<Time>(wait, 0) + changed(node, node.length - seat.wait);
      if (const Index kind = state.graph->collectives[seat.collective].kind; wait < 0) {
        state.forgiven -= wait;
        if (kind != kNone) {
          state.outcomes[kind].lateness -= wait;
        }
      }
      state.clock.add(state.next++);
      ++state.stop;
      state.lateness = deciding->lateness;
      ready_.push_back(seat.rank);
    }
  }

  std::vector<Outcome> finish(RankState& state, bool with_path) const {
    const Graph& graph = *state.graph;
    for (Index period = 0; period < graph.periods.size(); ++period) {
      Outcome& outcome = state.outcomes[graph.periods[period].kind];
      const Span span = state.schedule.periods[period].span;
      outcome.time += span.end - span.start;
      if (with_path) {
        walk_critical_path(graph, state.schedule, period, change_.without,
                           [&](Index node, Span piece, Time delay) {
                             outcome.path.back() += delay;
                             outcome.path.at(part_of_path(graph.nodes[node])) +=
                                 piece.end - piece.start - delay;
                           });
      }
    }
    for (Outcome& outcome : state.outcomes) {
      outcome.time -= std::min(outcome.lateness, outcome.time);
    }
    return std::move(state.outcomes);
  }

  const Job& job_;
  const Change& change_;
  std::deque<RankState> ranks_;  // each holds pointers into itself
  std::vector<std::pair<std::vector<Arrival>, std::size_t>> arrivals_;  // and how many have left
  std::vector<Index> ready_;
};

Job::Job(std::vector<std::shared_ptr<Graph>> graphs, std::vector<std::vector<Seat>> meetings)
    : graphs_(std::move(graphs)), meetings_(std::move(meetings)), stops_(graphs_.size()) {
  for (Index meeting = 0; meeting < meetings_.size(); ++meeting) {
    for (Index place = 0; place < meetings_[meeting].size(); ++place) {
      const Seat& seat = meetings_[meeting][place];
      const Index node = graphs_.at(seat.rank)->collectives.at(seat.collective).node;
      stops_[seat.rank].push_back({node, meeting, place});
    }
  }
  for (auto& stops : stops_) {
    sort_unless_sorted(stops, [](const Stop& a, const Stop& b) { return a.node < b.node; });
  }
}

std::vector<std::vector<Outcome>> Job::replay(const Change& change, bool with_path) const {
  return Replay(*this, change).run(with_path);
}

}  // namespace torch_nvtx::report
