#include "nvtx/call_table.h"

#include <algorithm>
#include <deque>
#include <memory_resource>
#include <unordered_map>
#include <utility>

#include "nvtx/fork_safe_mutex.h"
#include "nvtx/pool.h"

namespace torch_nvtx::call_table {
namespace {

// A layer's call takes at most 64 bytes with its two entries, so the last two million fit.
constexpr std::size_t kMaxBytes = std::size_t{128} << 20U;
// Labels that the program itself keeps alive count too, and must not empty the table.
constexpr std::size_t kMinEntries = std::size_t{1} << 14U;
constexpr std::size_t kBytesPerCall = Pool::kSlotSize;

struct Entry {
  std::uint64_t sequence;
  CallPtr call;
};

// As for the calls in pool.h: from malloc, each step's entries would take the very memory that
// torch has just used and is about to use again. The table's lock guards it.
std::pmr::unsynchronized_pool_resource* memory_for_entries() {
  static auto* const blocks = new std::pmr::unsynchronized_pool_resource;
  return blocks;
}

struct History {
  std::uint64_t first_sequence = 0;  // of the first entry ever, dropped or not
  std::pmr::deque<Entry> entries{memory_for_entries()};
  std::size_t last_found = 0;  // an index into `entries`, and only a guess once some are dropped
};

// Consecutive entries of one thread.
struct Run {
  std::uint64_t thread;
  std::size_t length;
};

struct Table {
  std::unordered_map<std::uint64_t, History> threads;
  std::deque<Run> oldest_first;
  std::size_t size = 0;
  std::pair<const std::uint64_t, History>* last_used = nullptr;  // in `threads`
};

// Never freed: autograd's threads outlive static destructors.
Table& table() {
  static auto& instance = *new Table;
  return instance;
}

// Null if the thread has no entries.
History* history_of(Table& all, std::uint64_t thread) {
  if (all.last_used == nullptr || all.last_used->first != thread) {
    const auto found = all.threads.find(thread);
    all.last_used = found != all.threads.end() ? &*found : nullptr;
  }
  return all.last_used != nullptr ? &all.last_used->second : nullptr;
}

// The index of the last entry at or before `sequence`. There must be one.
std::size_t index_of(const History& history, std::uint64_t sequence) {
  const auto& entries = history.entries;
  // Backward mostly asks about the same entry again, or the one before.
  if (const std::size_t last = history.last_found;
      last + 1 < entries.size() && sequence < entries[last + 1].sequence) {
    if (entries[last].sequence <= sequence) {
      return last;
    }
    if (entries[last - 1].sequence <= sequence) {
      return last - 1;
    }
  }
  // Each entry has a higher number than the one before, which bounds how far back the answer is.
  // Backward asks about recent nodes, so this keeps the search short however long the job ran.
  const std::uint64_t age = entries.back().sequence - std::min(sequence, entries.back().sequence);
  const auto span = static_cast<std::ptrdiff_t>(std::min<std::uint64_t>(age + 1, entries.size()));
  const auto after = std::upper_bound(
      entries.end() - span, entries.end(), sequence,
      [](std::uint64_t wanted, const Entry& entry) { return wanted < entry.sequence; });
  return static_cast<std::size_t>(after - entries.begin()) - 1;
}

// An entry keeps its call alive, with all the calls around that one and their labels. So counting
// entries would not bound the memory.
bool is_too_large(const Table& all) {
  const std::size_t calls = CallPtr::calls_alive.load(std::memory_order_relaxed) * kBytesPerCall;
  return all.size > kMinEntries &&
         (all.size * sizeof(Entry)) + calls + Label::bytes_alive() > kMaxBytes;
}

[[gnu::noinline]] void drop_oldest(Table& all) {
  Run& run = all.oldest_first.front();
  const auto history = all.threads.find(run.thread);
  history->second.entries.pop_front();
  if (history->second.entries.empty()) {
    all.threads.erase(history);
    all.last_used = nullptr;
  }
  if (--run.length == 0) {
    all.oldest_first.pop_front();
  }
  --all.size;
}

}  // namespace

[[gnu::hot, gnu::noinline]] void note(std::uint64_t thread, std::uint64_t sequence,
                                      const CallPtr& call) {
  const std::scoped_lock lock(fork_safe_mutex<Table, SpinLock>());
  Table& all = table();
  History* known = history_of(all, thread);
  History& history = known != nullptr ? *known : all.threads[thread];
  if (history.entries.empty()) {
    history.first_sequence = sequence;
  } else if (history.entries.back().sequence == sequence) {
    // No node was made under the last entry, so inference takes no room.
    history.entries.back().call = call;
    return;
  }
  __builtin_prefetch(&history.entries.emplace_back(Entry{sequence, call}) + 8, 1);
  if (all.oldest_first.empty() || all.oldest_first.back().thread != thread) {
    all.oldest_first.push_back({thread, 0});
  }
  ++all.oldest_first.back().length;
  ++all.size;
  while (is_too_large(all)) {
    drop_oldest(all);
  }
}

Owner find(std::uint64_t thread, std::uint64_t sequence) {
  const std::scoped_lock lock(fork_safe_mutex<Table, SpinLock>());
  History* history = history_of(table(), thread);
  if (history == nullptr) {
    return {};
  }
  if (sequence < history->entries.front().sequence) {
    return {{}, sequence >= history->first_sequence};
  }
  history->last_found = index_of(*history, sequence);
  const auto found = history->entries.begin() + static_cast<std::ptrdiff_t>(history->last_found);
  if (history->last_found > 0 && found[-1].call) {
    found[-1].call->label->prefetch();  // backward gets there next
  }
  return {found->call, false};
}

void clear() {
  const std::scoped_lock lock(fork_safe_mutex<Table, SpinLock>());
  table() = Table();
  memory_for_entries()->release();
}

}  // namespace torch_nvtx::call_table
