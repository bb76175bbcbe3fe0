#include "report/replay/lanes.h"

#include <algorithm>
#include <map>
#include <utility>

namespace torch_nvtx::report {
namespace {

// The causes that all time in each row has.
std::vector<std::uint16_t> causes_of_rows(const Tree& tree) {
  std::vector<std::uint16_t> causes;
  causes.reserve(tree.rows.size());
  for (const Row& row : tree.rows) {
    const bool is_data =
        row.purpose == Purpose::kData || (row.parent != kNone && causes[row.parent] != 0);
    const unsigned own = row.purpose == Purpose::kCollection ? kCollecting : 0;
    causes.push_back(is_data ? kData : own);
  }
  return causes;
}

// Of threads that run at once, the first to begin has the time.
void tidy(std::vector<Segment>& segments) {
  sort_unless_sorted(
      segments, [](const Segment& a, const Segment& b) { return a.span.start < b.span.start; });
  std::size_t count = 0;
  for (Segment segment : segments) {
    Segment* last = count > 0 ? &segments[count - 1] : nullptr;
    segment.span.start =
        last != nullptr ? std::max(segment.span.start, last->span.end) : segment.span.start;
    if (segment.span.start >= segment.span.end) {
      continue;
    }
    if (last != nullptr && last->span.end == segment.span.start && last->causes == segment.causes &&
        last->faster == segment.faster && last->line == segment.line) {
      last->span.end = segment.span.end;
    } else {
      segments[count++] = segment;
    }
  }
  segments.resize(count);
}

}  // namespace

Lanes::Lanes(const Rank& rank, const std::vector<Period>& periods, const Factors& factors)
    : rank_(&rank),
      lanes_(rank.events.threads.size(), kNone),
      is_on_lane_(lanes_.size()),
      has_own_lane_(lanes_.size()) {
  assign_threads(periods);
  find_help();
  find_segments(factors);
  find_costly_lines();
}

bool Lanes::is_helper(Index thread) const { return is_on_lane(thread) && !has_own_lane_[thread]; }

void Lanes::assign_threads(const std::vector<Period>& periods) {
  Index count = 0;
  for (const Period& period : periods) {
    if (const Index thread = period.part.thread; thread != kNone && !has_own_lane_[thread]) {
      has_own_lane_[thread] = true;
      lanes_[thread] = count++;
    }
  }
  for (const Index process : rank_->processes) {
    const auto& threads = rank_->events.processes[process].threads;
    Index first = kNone;
    for (const Index thread : threads) {
      first = std::min(first, lanes_[thread]);
    }
    for (const Index thread : threads) {
      const Thread& own = rank_->events.threads[thread];
      is_on_lane_[thread] =
          has_own_lane_[thread] || (first != kNone && (own.is_autograd || own.is_assistant));
      lanes_[thread] = has_own_lane_[thread] ? lanes_[thread] : first;
    }
  }
  segments_.resize(std::max<Index>(count, 1));
}

void Lanes::find_costly_lines() {
  const Lines& lines = rank_->lines();
  std::map<Index, Time> times;
  for (const Weighed& each : lines.samples) {
    if (each.is_work && is_on_lane(each.point->thread)) {
      times[lines.blamed_for(each.line)] += each.point->end - each.point->time;
    }
  }
  std::transform(times.begin(), times.end(), std::back_inserter(costly_lines),
                 [](const auto& each) { return each.first; });
  sort_unless_sorted(costly_lines, [&times](Index a, Index b) { return times[a] > times[b]; });
  constexpr std::size_t kMostLines = 16;
  costly_lines.resize(std::min(costly_lines.size(), kMostLines));
  at_lines_.resize(count());
  for (const Weighed& each : lines.samples) {
    const Point& point = *each.point;
    const auto found =
        std::find(costly_lines.begin(), costly_lines.end(), lines.blamed_for(each.line));
    if (each.is_work && is_on_lane(point.thread) && found != costly_lines.end()) {
      const auto line = static_cast<std::uint8_t>(found - costly_lines.begin() + 1);
      const Span covered{point.time - (point.end - point.time), point.time};
      at_lines_[lanes_[point.thread]].push_back({covered, 0, 1, line});
    }
  }
  // A sample is stamped a little after the time that it covers, which leaves cracks between them.
  for (auto& segments : at_lines_) {
    for (Segment& segment : segments) {
      segment.span.start -= kMillisecond / 20;
    }
    tidy(segments);
  }
}

void Lanes::find_help() {
  std::vector<std::vector<Span>> helping(count());
  for (const Stretch& stretch : rank_->placement.stretches) {
    if (is_helper(stretch.thread)) {
      auto& spans = helping[lanes_[stretch.thread]];
      const bool goes_on = !spans.empty() && spans.back().end == stretch.span.start;
      (goes_on ? spans.back() : spans.emplace_back(stretch.span)).end = stretch.span.end;
    }
  }
  for (auto& spans : helping) {
    helped_.emplace_back(std::move(spans));
  }
}

void Lanes::find_segments(const Factors& factors) {
  const Placement& placement = rank_->placement;
  const std::vector<std::uint16_t> of_rows = causes_of_rows(placement.tree);
  const bool has_gpu = !rank_->coverage.work.empty();
  for (const Stretch& stretch : placement.stretches) {
    const Cell& cell = placement.cell_at(stretch.place);
    const float faster = factors.of_row(cell.row);
    unsigned causes = of_rows[cell.row];
    if (causes == 0 && stretch.communicates) {
      causes = kCommunication | (has_gpu ? kLaunches : 0U);  // with a GPU, the call only launches
    } else if (causes == 0) {
      causes = kLaunches | (cell.phase == kRecompute ? kRecomputing : 0U);
    }
    if (!is_on_lane(stretch.thread) || (causes == kLaunches && faster == 1)) {
      continue;
    }
    const Index lane = lanes_[stretch.thread];
    for (const Span span : is_helper(stretch.thread) ? std::vector{stretch.span}
                                                     : helped_[lane].gaps_in(stretch.span)) {
      segments_[lane].push_back({span, static_cast<std::uint16_t>(causes), faster});
    }
  }
  std::for_each(segments_.begin(), segments_.end(), tidy);
}

}  // namespace torch_nvtx::report
