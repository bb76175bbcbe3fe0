// Finds out which threads work for which.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "report/meaning/interpret.h"
#include "wire/wire.h"

namespace torch_nvtx::report {
namespace {

// What a thread's ranges show it to do.
struct Doings {
  bool runs_backward = false;
  bool runs_forward = false;  // in paired ranges
  bool runs_layers = false;
  bool makes_nodes = false;
  bool loops = false;
  std::size_t ranges = 0;
};

std::map<Index, Doings> doings_of(const Events& events, const Process& process) {
  std::map<Index, Doings> all;
  for (const Mark& mark : process.marks) {
    all[mark.thread].loops |= mark.kind != kNone;  // its step may have begun before the recording
  }
  for (const Range& range : process.ranges) {
    Doings& doings = all[range.thread];
    ++doings.ranges;
    if (is_backward(range)) {
      doings.runs_backward = true;
    } else if (range.role == Role::kStep ||
               (range.role == Role::kPlain && events.strings[range.domain] == wire::kLoopDomain &&
                events.strings[range.name] == wire::kBackwardRange)) {
      doings.loops = true;
    } else if (range.closed && !range.in_backward && range.role == Role::kForward) {
      doings.runs_forward = true;
      doings.runs_layers |= events.strings[range.domain] == wire::kForwardDomain;
    } else if (range.role == Role::kOperator && range.number && !range.in_backward) {
      doings.makes_nodes = true;
    }
  }
  return all;
}

struct Launches {
  std::size_t kernels = 0;
  std::size_t in_ranges = 0;
  std::size_t in_scripts_ranges = 0;  // a library has a domain of its own
  std::set<std::pair<std::int64_t, std::int64_t>> streams;
};

std::map<Index, Launches> launches_of(const Events& events, const Process& process) {
  std::map<Index, Launches> all;
  std::unordered_map<Index, std::pair<Time, Time>> open_until;  // any range, and the script's
  auto next = process.ranges.begin();
  for (const Work& work : process.work) {
    for (; next != process.ranges.end() && next->start <= work.launch.time; ++next) {
      auto& until = open_until.try_emplace(next->thread, kEarliest, kEarliest).first->second;
      const Time end = next->closed ? next->end : kEarliest;
      until.first = std::max(until.first, end);
      if (is_paired(*next) || events.strings[next->domain].empty()) {
        until.second = std::max(until.second, end);
      }
    }
    if (work.launch.thread == kNone || work.is_copy) {
      continue;
    }
    Launches& launches = all[work.launch.thread];
    ++launches.kernels;
    launches.streams.emplace(work.device, work.stream);
    if (const auto until = open_until.find(work.launch.thread); until != open_until.end()) {
      launches.in_ranges += until->second.first >= work.launch.time ? 1 : 0;
      launches.in_scripts_ranges += until->second.second >= work.launch.time ? 1 : 0;
    }
  }
  return all;
}

// Old profiles do not name autograd's thread. It has hardly any ranges, uses the streams of the
// thread that it works for, and launches only while that one is blocked.
bool looks_like_autograd(const Process& process, Index thread, const Launches& own, Index lead,
                         const Launches& leads) {
  const auto is_shared = [&leads](const auto& stream) { return leads.streams.count(stream) > 0; };
  if (leads.in_ranges == 0 || 2 * own.in_ranges > own.kernels ||
      std::none_of(own.streams.begin(), own.streams.end(), is_shared)) {
    return false;
  }
  Time lead_is_busy_until = kEarliest;
  std::size_t calls = 0;
  std::size_t at_once = 0;
  for (const Call& call : process.calls) {
    if (call.thread == lead) {
      lead_is_busy_until = std::max(lead_is_busy_until, call.end);
    } else if (call.thread == thread) {
      ++calls;
      at_once += call.start < lead_is_busy_until ? 1 : 0;
    }
  }
  return 100 * at_once <= calls;
}

}  // namespace

Index find_autograd_threads(Events& events, Process& process) {
  auto doings = doings_of(events, process);
  auto launches = launches_of(events, process);
  const auto weight = [&](Index index) {
    const Launches& own = launches[index];
    const bool is_main = events.threads[index].is_main;
    return std::tuple(doings[index].loops, own.in_scripts_ranges, is_main && own.kernels > 0,
                      own.kernels, is_main && doings[index].ranges > 0, doings[index].ranges);
  };
  Index lead = kNone;
  bool is_known = false;
  for (const Index index : process.threads) {
    Thread& thread = events.threads[index];
    const Doings& own = doings[index];
    thread.is_autograd |= !thread.is_main && own.runs_backward && !own.runs_forward && !own.loops;
    is_known |= thread.is_autograd;
    lead = !thread.is_autograd && (lead == kNone || weight(index) > weight(lead)) ? index : lead;
  }
  for (const Index index : process.threads) {
    Thread& thread = events.threads[index];
    if (!is_known && !process.is_annotated_by_us && index != lead && !thread.is_main &&
        looks_like_autograd(process, index, launches[index], lead, launches[lead])) {
      thread.is_autograd = process.has_inferred_autograd = true;
    }
  }
  return lead;
}

void find_callers(Events& events, const Process& process, Index lead) {
  auto doings = doings_of(events, process);
  const bool has_loop =
      std::any_of(doings.begin(), doings.end(), [](const auto& each) { return each.second.loops; });
  for (const Index index : process.threads) {
    Thread& thread = events.threads[index];
    const Doings& own = doings[index];
    const bool may_call =
        has_loop ? own.loops : index == lead || own.runs_forward || own.makes_nodes;
    thread.is_caller = !thread.is_autograd && may_call;
    thread.is_assistant = !thread.is_autograd && !thread.is_caller && own.runs_layers;
  }
}

}  // namespace torch_nvtx::report
