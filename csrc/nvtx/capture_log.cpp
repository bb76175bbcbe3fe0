#include "nvtx/capture_log.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "nvtx/budget.h"
#include "nvtx/fork_safe_mutex.h"
#include "nvtx/ranges.h"
#include "wire/graph_map.h"

namespace torch_nvtx {
namespace {

struct Capturing {
  CudaCalls calls;
  void* stream;
  pthread_t thread;
};

struct Unclosed {
  pthread_t thread;
  std::uint64_t serial;
  std::size_t place;  // among the log's ranges
};

struct CaptureLog {
  std::optional<Capturing> capturing;
  std::vector<LoggedRange> ranges;
  std::vector<Unclosed> unclosed;
  bool is_spoilt = false;
};

CaptureLog& capture_log() {
  static auto& log = *new CaptureLog;
  return log;
}

bool is_autograds_thread() {
  thread_local const bool is_it = [] {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    return std::string_view(name.data()).rfind("pt_autograd", 0) == 0;
  }();
  return is_it;
}

// Other threads, such as a loader's, run beside the capture and make none of its nodes.
std::optional<Capturing> capture_of_this_thread() {
  const bool is_autograds = is_autograds_thread();
  const std::scoped_lock lock(fork_safe_mutex<CaptureLog, SpinLock>());
  const std::optional<Capturing>& found = capture_log().capturing;
  return found && (is_autograds || pthread_equal(found->thread, pthread_self()) != 0)
             ? found
             : std::nullopt;
}

// An error may destroy the graph at any time, so it is asked for anew. A profiler sees these
// calls, so no lock may be held.
std::optional<std::size_t> count_nodes(const Capturing& capture) {
  constexpr int kIsActive = 1;
  int status = 0;
  void* graph = nullptr;
  std::size_t count = 0;
  int error = capture.calls.capture_info(capture.stream, &status, nullptr, &graph, nullptr, nullptr,
                                         nullptr);
  const bool is_active = error == 0 && status == kIsActive && graph != nullptr;
  error = is_active ? capture.calls.graph_nodes(graph, nullptr, &count) : error;
  if (error != 0) {
    capture.calls.last_error();  // or the program's next launch would report it
  }
  return is_active && error == 0 ? std::optional(count) : std::nullopt;
}

wire::Meaning meaning_of(const OpenRange& range) {
  return range.label ? range.label->meaning(range.phase) : range.meaning;
}

// The loop's own ranges, such as `step`, are around a replay anyway.
bool is_logged(const OpenRange& range) {
  const wire::Meaning meaning = meaning_of(range);
  return meaning <= wire::Meaning::kOperator || meaning == wire::Meaning::kCommunication ||
         meaning == wire::Meaning::kStepPart;
}

std::vector<std::string> facts_of(const GraphMap& map) {
  std::vector<wire::GraphRange> ranges;
  ranges.reserve(map.ranges->size());
  for (const LoggedRange& each : *map.ranges) {
    ranges.push_back({each.first, each.end, each.meaning, each.id, each.domain->name(),
                      each.label ? each.label->style().message : each.text});
  }
  return wire::graph_facts(map.number, map.nodes, ranges);
}

std::atomic<std::uint64_t> last_graph{0};

}  // namespace

GraphMap::GraphMap(std::size_t count, std::vector<LoggedRange> logged)
    : number(++last_graph),
      nodes(count),
      ranges(std::make_shared<std::vector<LoggedRange>>(std::move(logged))) {}

void begin_capture_log(const CudaCalls& calls, void* stream) {
  const std::scoped_lock lock(fork_safe_mutex<CaptureLog, SpinLock>());
  capture_log() = {Capturing{calls, stream, pthread_self()}, {}, {}, false};
  is_logging_capture = true;
}

[[gnu::noinline]] void log_push(const OpenRange& range) {
  const auto capture = is_logged(range) ? capture_of_this_thread() : std::nullopt;
  if (!capture) {
    return;
  }
  const std::optional<std::size_t> nodes = count_nodes(*capture);
  const bool is_gradient = range.label && range.phase == Phase::kBackward;
  const Domain& domain = is_gradient ? range.label->domain(Phase::kForward) : *range.domain;
  const std::scoped_lock lock(fork_safe_mutex<CaptureLog, SpinLock>());
  CaptureLog& log = capture_log();
  log.is_spoilt = log.is_spoilt || !nodes;
  log.unclosed.push_back({pthread_self(), range.serial, log.ranges.size()});
  log.ranges.push_back({nodes.value_or(0), 0, meaning_of(range), range.id, &domain,
                        range.label ? range.label->share() : nullptr,
                        range.label ? "" : *range.text});
}

[[gnu::noinline]] void log_pop(const OpenRange& range) {
  const auto capture = is_logged(range) ? capture_of_this_thread() : std::nullopt;
  if (!capture) {
    return;
  }
  const std::optional<std::size_t> nodes = count_nodes(*capture);
  const std::scoped_lock lock(fork_safe_mutex<CaptureLog, SpinLock>());
  CaptureLog& log = capture_log();
  log.is_spoilt = log.is_spoilt || !nodes;
  const auto found =
      std::find_if(log.unclosed.rbegin(), log.unclosed.rend(), [&range](const Unclosed& each) {
        return each.serial == range.serial && pthread_equal(each.thread, pthread_self()) != 0;
      });
  if (found != log.unclosed.rend()) {
    log.ranges[found->place].end = nodes.value_or(0);
    log.unclosed.erase(std::next(found).base());
  }
}

std::optional<GraphMap> end_capture_log() {
  const auto capture = capture_of_this_thread();
  const std::size_t nodes = capture ? count_nodes(*capture).value_or(0) : 0;
  std::unique_lock lock(fork_safe_mutex<CaptureLog, SpinLock>());
  is_logging_capture = false;
  CaptureLog log = std::exchange(capture_log(), {});
  lock.unlock();
  if (nodes == 0 || log.is_spoilt) {
    return std::nullopt;
  }
  for (const Unclosed& each : log.unclosed) {
    log.ranges[each.place].end = nodes;
  }
  const auto is_empty = [](const LoggedRange& range) { return range.first >= range.end; };
  log.ranges.erase(std::remove_if(log.ranges.begin(), log.ranges.end(), is_empty),
                   log.ranges.end());
  return GraphMap(nodes, std::move(log.ranges));
}

void mark_replay(GraphMap* map) {
  Sink* sink = current_sink;
  const std::uint64_t recording = sink != nullptr ? sink->recording() : 0;
  if (recording == 0) {
    return;
  }
  if (map != nullptr && (map->told != sink || map->recording != recording)) {
    map->told = sink;
    map->recording = recording;
    for (const std::string& fact : facts_of(*map)) {
      sink->state_new_fact(fact);
      budget.charge(fact.size());
    }
  }
  mark_text(wire::Meaning::kReplay, "replay " + std::to_string(map != nullptr ? map->number : 0));
}

}  // namespace torch_nvtx
