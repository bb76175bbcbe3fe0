#include "report/sums/memory.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace torch_nvtx::report {
namespace {

constexpr std::size_t kMostLevels = 2000;

bool is_request(const MemoryEvent& event) {
  return event.kind != MemoryEvent::kHeld && event.bytes > 0;
}

// A block's holder may be stated before or after the peak, at any time while the block lives.
void find_holders(const std::vector<MemoryEvent>& events, const std::vector<MemoryPlace>& places,
                  std::size_t peak, MemoryPeak& result) {
  struct Block {
    std::int64_t bytes;
    Index row = kNone;
    std::int64_t holder = -1;
  };
  std::unordered_map<std::uint64_t, Block> alive;
  std::unordered_set<std::uint64_t> changed_since;
  for (std::size_t index = 0; index < events.size(); ++index) {
    const MemoryEvent& event = events[index];
    result.has_holders |= event.kind == MemoryEvent::kHeld;
    if (event.kind == MemoryEvent::kHeld && changed_since.count(event.address) == 0) {
      // One that was not seen to be made is from before the recording.
      alive.try_emplace(event.address, Block{event.bytes}).first->second.holder = event.total;
    } else if (event.kind == MemoryEvent::kChange && index > peak) {
      changed_since.insert(event.address);
    } else if (event.kind == MemoryEvent::kChange && event.bytes > 0) {
      alive[event.address] = {event.bytes, places[index].row};
    } else if (event.kind == MemoryEvent::kChange) {
      alive.erase(event.address);
    }
  }
  for (const auto& [address, block] : alive) {
    if (block.holder >= 0 && block.holder < static_cast<std::int64_t>(result.held.size())) {
      result.held.at(static_cast<std::size_t>(block.holder)) += block.bytes;
    }
    if (block.row != kNone) {
      result.by_row[block.row] += block.bytes;
    }
  }
}

// Of each stretch of events, the highest, so that the peak stays.
std::vector<MemoryPeak::Level> levels_in_step(const std::vector<MemoryEvent>& events,
                                              const std::vector<MemoryPlace>& places, Index step) {
  std::vector<MemoryPeak::Level> all;
  for (std::size_t index = 0; index < events.size(); ++index) {
    const MemoryPlace& place = places[index];
    if (events[index].kind == MemoryEvent::kChange && place.kind != kNone && place.step == step) {
      all.push_back({events[index].time, events[index].total, place.row});
    }
  }
  std::vector<MemoryPeak::Level> kept;
  const std::size_t stretch = (all.size() + kMostLevels - 1) / kMostLevels;
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (index % stretch == 0 || all[index].bytes > kept.back().bytes) {
      (index % stretch == 0 ? kept.emplace_back() : kept.back()) = all[index];
      kept.back().time -= all.front().time;
    }
  }
  return kept;
}

}  // namespace

std::vector<MemoryPlace> memory_places(const Coverage& coverage, const Placement& placement) {
  std::vector<MemoryPlace> places(coverage.memory.size());
  for (const Point& point : coverage.points) {
    if (point.kind == Point::kMemory) {
      places[static_cast<std::size_t>(point.value)] = {coverage.kind_of(point.part),
                                                       coverage.step_of(point.part),
                                                       placement.cell_at(point.place).row};
    }
  }
  return places;
}

std::vector<Growth> find_growth(const Coverage& coverage, const Placement& placement) {
  constexpr std::size_t kFewestSteps = 3;
  std::unordered_map<std::uint64_t, const Point*> alive;
  std::map<Index, std::int64_t> levels;  // the lowest in each step
  const auto event_of = [&](const Point& point) -> const MemoryEvent& {
    return coverage.memory[static_cast<std::size_t>(point.value)];
  };
  std::vector<const Point*> points(coverage.memory.size());
  for (const Point& point : coverage.points) {
    if (point.kind == Point::kMemory && event_of(point).kind == MemoryEvent::kChange) {
      points[static_cast<std::size_t>(point.value)] = &point;
      const std::int64_t total = event_of(point).total;
      std::int64_t& level = levels.try_emplace(coverage.step_of(point.part), total).first->second;
      level = std::min(level, total);
    }
  }
  for (std::size_t at = 0; at < points.size(); ++at) {
    if (const MemoryEvent& event = coverage.memory[at]; event.kind == MemoryEvent::kChange) {
      alive[event.address] = event.bytes > 0 ? points[at] : nullptr;
    }
  }
  if (levels.size() <= kFewestSteps) {
    return {};
  }
  // What the last step made may still be in use, so that step is no evidence.
  const Index last = levels.rbegin()->first;
  std::map<std::pair<Index, Index>, std::unordered_set<Index>> steps;  // by cell and line
  std::vector<Growth> found;
  for (const auto& [address, point] : alive) {
    if (point != nullptr && coverage.step_of(point->part) != last) {
      const Index cell = placement.places[point->place].cell;
      found.push_back({cell, event_of(*point).line, event_of(*point).bytes});
      steps[{cell, found.back().line}].insert(coverage.step_of(point->part));
    }
  }
  const auto is_rare = [&](const Growth& each) {
    return steps[{each.cell, each.line}].size() < kFewestSteps;
  };
  found.erase(std::remove_if(found.begin(), found.end(), is_rare), found.end());
  std::int64_t sum = 0;
  for (const Growth& each : found) {
    sum += each.bytes;
  }
  const std::int64_t rise = levels.rbegin()->second - std::next(levels.begin())->second;
  return 3 * rise >= sum ? found : std::vector<Growth>();
}

bool ends_out_of_memory(const std::vector<MemoryEvent>& events) {
  const auto last = std::find_if(events.rbegin(), events.rend(), is_request);
  return last != events.rend() && last->kind == MemoryEvent::kOutOfMemory;
}

std::optional<MemoryPeak> find_peak(const std::vector<MemoryEvent>& events,
                                    const std::vector<MemoryPlace>& places, Index kind) {
  const bool is_refused = ends_out_of_memory(events);
  std::optional<std::size_t> peak;
  for (std::size_t index = 0; index < events.size(); ++index) {
    const MemoryEvent& event = events[index];
    if (places[index].kind == kNone || (kind != kNone && places[index].kind != kind)) {
      continue;
    }
    // Of equal steps the last, since only there is all that lives known from its making.
    const bool is_higher =
        !peak || event.total > events[*peak].total ||
        (event.total == events[*peak].total && places[index].step != places[*peak].step);
    if (event.kind == MemoryEvent::kOutOfMemory ? is_refused : is_request(event) && is_higher) {
      peak = index;
    }
  }
  if (!peak) {
    return std::nullopt;
  }
  MemoryPeak result;
  const MemoryEvent& event = events[*peak];
  result.bytes = event.total;
  result.refused = event.kind == MemoryEvent::kOutOfMemory ? event.bytes : 0;
  result.row = places[*peak].row;
  find_holders(events, places, *peak, result);
  result.levels = levels_in_step(events, places, places[*peak].step);
  return result;
}

}  // namespace torch_nvtx::report
