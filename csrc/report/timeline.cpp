#include "report/timeline.h"

#include <algorithm>

#include "nvtx/format.h"
#include "report/operator_label.h"

namespace torch_nvtx::report {
namespace {

constexpr std::uint64_t kThreadMask = (std::uint64_t{1} << kThreadBits) - 1;

// No profile lasts a month: a longer span has a time from another clock at one end.
constexpr Time kLongestSpan = Time{30} * 24 * 3600 * 1'000'000'000;

bool is_time(Time time) { return time > kEarliest && time < kLatest; }

bool is_span(Time start, Time end) {
  return is_time(start) && is_time(end) && start <= end && end - start < kLongestSpan;
}

// A node with no record gets a capture with no ranges.
Index capture_of(Process& process, std::optional<std::int64_t> id) {
  constexpr int kMaxClones = 16;  // also ends a cycle in a damaged file
  GraphNode* node = nullptr;
  for (int clones = 0; id && clones < kMaxClones; ++clones) {
    node = &process.graph_nodes[*id];
    id = node->original;
  }
  if (node != nullptr && node->capture == kNone) {
    node->capture = static_cast<Index>(process.captures.size());
    process.captures.push_back({node->made, {}});
  }
  return node != nullptr ? node->capture : kNone;
}

}  // namespace

Index Strings::intern(std::string_view text) {
  if (const auto found = indices_.find(text); found != indices_.end()) {
    return found->second;
  }
  const auto index = static_cast<Index>(texts_.size());
  indices_.emplace(texts_.emplace_back(text), index);
  return index;
}

void Timeline::begin_file(std::optional<Time> recording_end) {
  for (const auto& [id, index] : process_indices_) {
    processes[index].launches = {};
  }
  ++files_;
  recording_end_ = recording_end.value_or(kLatest);
  process_indices_.clear();
  thread_indices_.clear();
}

Index Timeline::process_of(std::uint64_t thread) {
  const auto [entry, is_new] =
      process_indices_.try_emplace(thread >> kThreadBits, static_cast<Index>(processes.size()));
  if (is_new) {
    Process& process = processes.emplace_back();
    process.file = files_ - 1;
    process.id = entry->first;
    process.recording_end = recording_end_;
  }
  return entry->second;
}

Index Timeline::thread_of(std::uint64_t thread) {
  const auto [entry, is_new] =
      thread_indices_.try_emplace(thread, static_cast<Index>(threads.size()));
  if (is_new) {
    const Index process = process_of(thread);
    threads.push_back({process, (thread & kThreadMask) == ((thread >> kThreadBits) & kThreadMask)});
    processes[process].threads.push_back(entry->second);
  }
  return entry->second;
}

Index Timeline::domain_of(Process& process, std::int64_t domain) {
  const auto [entry, is_new] = process.domains.try_emplace(domain, 0);
  if (is_new) {
    entry->second = strings.intern(domain == 0 ? "" : "domain " + std::to_string(domain));
  }
  return entry->second;
}

void Timeline::name_domain(std::uint64_t thread, std::int64_t domain, std::string_view name) {
  processes[process_of(thread)].domains[domain] = strings.intern(name);
}

void Timeline::name_autograd_thread(std::uint64_t thread) {
  const Index index = thread_of(thread);
  threads[index].is_autograd = true;
}

Range Timeline::make_range(std::uint64_t thread, Time start, std::optional<Time> end) {
  Range range;
  range.thread = thread_of(thread);
  // nsys 2026 gives an open range times from the machine's clock, and loses a pushed one's start.
  range.closed = end && *end <= recording_end_ && is_span(start, *end);
  range.start = std::clamp(start, kEarliest, kLatest);
  range.end = range.closed ? end.value_or(kLatest) : kLatest;
  return range;
}

void Timeline::add_range(const Range& range) {
  processes[threads[range.thread].process].ranges.push_back(range);
}

void Timeline::add_range(const Event& event) {
  Range range = make_range(event.thread, event.start, event.end);
  Process& process = processes[threads[range.thread].process];
  range.domain = domain_of(process, event.domain);
  range.category = event.category;
  range.number = event.payload;
  std::string_view name = event.text;
  if (event.domain == 0 && event.category == 0 && !event.payload) {
    if (const auto label = parse_operator_label(name)) {
      name = label->name;
      range.number = label->sequence;
      range.role = label->is_engine ? Role::kEngine : Role::kOperator;
    }
  }
  range.name = strings.intern(name);
  process.ranges.push_back(range);
}

void Timeline::add_mark(const Event& event) {
  const Index thread = thread_of(event.thread);
  Process& process = processes[threads[thread].process];
  if (strings[domain_of(process, event.domain)] == format::kLoopDomain && is_time(event.start)) {
    const std::string_view prefix = format::kKindMark;
    const Index kind =
        starts_with(event.text, prefix) ? strings.intern(event.text.substr(prefix.size())) : kNone;
    process.marks.push_back(
        {event.start, thread, strings.intern(event.text), kind, event.payload.value_or(0)});
  }
}

void Timeline::add_launch(std::uint64_t thread, std::int64_t correlation, Time time) {
  if (is_time(time)) {
    const Index index = thread_of(thread);
    processes[threads[index].process].launches[correlation] = {time, index};
  }
}

void Timeline::add_graph_node(std::uint64_t thread, Time time, std::int64_t node,
                              std::optional<std::int64_t> original) {
  const Index index = thread_of(thread);
  auto& nodes = processes[threads[index].process].graph_nodes;
  GraphNode& entry = nodes.try_emplace(node, GraphNode{{time, index}, {}, kNone}).first->second;
  if (time < entry.made.time) {
    entry.made = {time, index};
  }
  if (original.value_or(0) != 0 && original != node) {
    entry.original = original;
  }
}

void Timeline::add_work(std::uint64_t process, std::optional<std::int64_t> correlation, Work work,
                        std::optional<std::int64_t> graph_node, bool is_from_before) {
  if (!is_span(work.start, work.end)) {
    if (!is_time(work.start)) {
      throw BadProfile("it holds GPU work with an impossible time");
    }
    work.end = work.start;  // CUPTI gives no end for work that was still running
  }
  Process& owner = processes[process_of(process)];
  const auto launch = correlation ? owner.launches.find(*correlation) : owner.launches.end();
  work.launch = launch != owner.launches.end()
                    ? launch->second
                    : Launch{is_from_before ? kEarliest : work.start, kNone};
  work.capture = graph_node.value_or(0) != 0 ? capture_of(owner, graph_node) : kNone;
  owner.work.push_back(work);
}

}  // namespace torch_nvtx::report
