// Some profilers stamp a device's work by a clock that is off by up to seconds. This sets it right.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <unordered_map>
#include <vector>

#include "report/meaning/interpret.h"

namespace torch_nvtx::report {
namespace {

constexpr Time kTolerated = kMillisecond;
constexpr Time kShortestLaunch = 5000;

// Whether most of the program's syncs returned before their thread's last work had begun.
bool syncs_return_early(const Names& names, const Process& process, std::int64_t device) {
  std::unordered_map<Index, const Work*> latest;  // by thread
  auto next = process.work.begin();
  std::int64_t balance = 0;
  for (const Call& call : process.calls) {
    const Traits traits = names.of(call);
    if (!traits.has(Trait::kSynchronizes) || traits.has(Trait::kSynchronizesEvent)) {
      continue;
    }
    for (; next != process.work.end() && next->launch.time < call.start; ++next) {
      latest[next->launch.thread] = &*next;
    }
    if (const auto last = latest.extract(call.thread); last && last.mapped()->device == device) {
      balance += last.mapped()->start > call.end + kTolerated ? 1 : -1;
    }
  }
  return balance > 0;
}

// `delays` are from launch to start. The shortest are of work that found the device idle.
Time error_of_clock(const Names& names, const Process& process, std::int64_t device,
                    std::vector<Time>& delays) {
  const auto early =
      std::count_if(delays.begin(), delays.end(), [](Time delay) { return delay < -kTolerated; });
  const auto shortest = delays.begin() + static_cast<std::ptrdiff_t>(delays.size() / 1000);
  std::nth_element(delays.begin(), shortest, delays.end());
  const bool is_off = 2 * static_cast<std::size_t>(early) > delays.size() ||
                      (*shortest > kTolerated && syncs_return_early(names, process, device));
  return is_off ? *shortest - kShortestLaunch : 0;
}

}  // namespace

void align_clocks(const Names& names, Process& process) {
  std::map<std::int64_t, std::vector<Time>> delays;  // by device
  for (const Work& work : process.work) {
    if (work.launch.thread != kNone) {
      delays[work.device].push_back(work.start - work.launch.time);
    }
  }
  for (auto& [device, own] : delays) {
    const Time error = error_of_clock(names, process, device, own);
    if (error == 0) {
      continue;
    }
    process.clock_error = std::max(process.clock_error, std::abs(error));
    for (Work& work : process.work) {
      if (work.device == device) {
        work.start -= error;
        work.end -= error;
        const bool has_no_launch = work.launch.thread == kNone && work.launch.time != kEarliest;
        work.launch.time = has_no_launch ? work.start : work.launch.time;
      }
    }
  }
}

}  // namespace torch_nvtx::report
