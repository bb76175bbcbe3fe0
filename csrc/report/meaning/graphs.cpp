// Leads a replayed CUDA graph's kernels back to the ranges that were open when it was captured.
#include "report/meaning/interpret.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "report/meaning/tree.h"
#include "wire/wire.h"

namespace torch_nvtx::report {
namespace {

// Layers, fused kernels, and parts of a step such as the optimizer.
bool is_replayed(const Range& range, const Strings& strings) {
  const std::string& domain = strings[range.domain];
  const bool is_part_of_step = domain == wire::kLoopDomain && range.role == Role::kPlain &&
                               strings[range.name] != wire::kBackwardRange;
  return is_paired(range) || is_part_of_step || domain == wire::kFusedDomain;
}

}  // namespace

void find_captured_ranges(const Events& events, Process& process) {
  std::vector<Capture*> captures;
  captures.reserve(process.captures.size());
  for (Capture& capture : process.captures) {
    captures.push_back(&capture);
  }
  std::sort(captures.begin(), captures.end(),
            [](const Capture* a, const Capture* b) { return a->launch.time < b->launch.time; });

  std::unordered_map<Index, std::vector<Range>> open;
  std::unordered_map<std::uint64_t, const Range*> forwards;
  const auto close_before = [](std::vector<Range>& ranges, Time time) {
    const auto has_ended = [time](const Range& range) { return range.end < time; };
    ranges.erase(std::remove_if(ranges.begin(), ranges.end(), has_ended), ranges.end());
  };
  auto next = process.ranges.begin();
  for (Capture* capture : captures) {
    for (; next != process.ranges.end() && next->start <= capture->launch.time; ++next) {
      if (!next->closed || !is_replayed(*next, events.strings)) {
        continue;
      }
      auto& ranges = open[next->thread];
      close_before(ranges, next->start);
      if (ranges.size() == kMaxNesting) {
        continue;  // the sweep refuses this profile
      }
      // A gradient range goes by the name of its forward range.
      const Range* forward =
          next->number ? forwards.try_emplace(*next->number, &*next).first->second : &*next;
      Range& range = ranges.emplace_back(*next);
      range.name = forward->name;
      range.domain = forward->domain;
    }
    close_before(open[capture->launch.thread], capture->launch.time);
    capture->ranges = open[capture->launch.thread];
  }
}

}  // namespace torch_nvtx::report
