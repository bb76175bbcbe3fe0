#include "nvtx/range_stack.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "nvtx/budget.h"
#include "nvtx/capture_log.h"
#include "nvtx/fork_safe_mutex.h"
#include "nvtx/hot_path.h"

namespace torch_nvtx {
namespace {

// Never freed: autograd's threads outlive static destructors.
std::unordered_map<std::uint64_t, RangeStack*>& directory() {
  static auto& stacks = *new std::unordered_map<std::uint64_t, RangeStack*>;
  return stacks;
}

std::uint64_t next_thread() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

thread_local std::int32_t known_thread_number = 0;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function
[[maybe_unused]] const int forgets_number_in_child =
    pthread_atfork(nullptr, nullptr, [] { known_thread_number = 0; });

void push(const OpenRange& range) {
  if (range.sink != nullptr) {
    range.sink->push(range);
    budget.charge(range.label ? range.label->style().message.size() : range.text->size());
    if (is_logging_capture.load(std::memory_order_relaxed)) {
      log_push(range);
    }
  }
}

void pop(const OpenRange& range) {
  if (range.sink != nullptr) {
    range.sink->pop(range);
    if (is_logging_capture.load(std::memory_order_relaxed)) {
      log_pop(range);
    }
  }
}

template <typename Ranges>
auto find_serial(Ranges& ranges, std::uint64_t serial) {
  return std::find_if(ranges.rbegin(), ranges.rend(),
                      [serial](const OpenRange& range) { return range.serial == serial; });
}

}  // namespace

ThreadId this_thread_id() {
  std::int32_t& number = known_thread_number;
  if (number == 0) {
    number = static_cast<std::int32_t>(syscall(SYS_gettid));
  }
  return {pthread_self(), number};
}

std::vector<ThreadId> RangeStack::threads_in_ranges() {
  std::vector<ThreadId> threads;
  const pid_t process = getpid();
  const std::scoped_lock lock(fork_safe_mutex<RangeStack>());
  for (const auto& [thread, stack] : directory()) {
    if (stack->is_in_range_.load(std::memory_order_relaxed) && stack->process_ == process) {
      threads.push_back(stack->id_);
    }
  }
  return threads;
}

void RangeStack::forget_threads_of_parent() {
  RangeStack& own = of_this_thread();
  const std::scoped_lock lock(fork_safe_mutex<RangeStack>());
  own.id_.number = this_thread_id().number;
  own.process_ = getpid();
}

TORCH_NVTX_SIDE_PATH ThreadCalls& RangeStack::meet(const TorchNvtxAutograd& autograd) {
  const TorchNvtxThread known = autograd.thread();
  {
    const std::scoped_lock lock(fork_safe_mutex<RangeStack>());
    id_.operator_sign = known.operator_sign;
    id_.operator_bits = known.operator_bits;
  }
  return calls_.emplace(*this, autograd);
}

TORCH_NVTX_SIDE_PATH RangeStack::RangeStack() : thread_(next_thread()), process_(getpid()) {
  const std::scoped_lock lock(fork_safe_mutex<RangeStack>());
  directory().emplace(thread_, this);
}

// Pops nothing: the tool's own thread-locals may be gone by now.
RangeStack::~RangeStack() {
  const std::scoped_lock lock(fork_safe_mutex<RangeStack>());
  directory().erase(thread_);
}

[[gnu::hot]] RangeStack& RangeStack::of_this_thread() {
  auto& stack = per_thread<RangeStack>();
  if (stack.has_requests_.load(std::memory_order_relaxed)) {
    stack.close_requested();
  }
  return stack;
}

Token RangeStack::open(const Label& label, Kind kind, Phase phase, std::uint64_t id,
                       const TorchNvtxAutograd* autograd) {
  Sink* sink = current_sink.load(std::memory_order_acquire);
  ranges_.push_back({kind, phase, autograd != nullptr, wire::Meaning::kProgram,
                     &label.domain(phase), sink, sink != nullptr ? label.share() : nullptr, nullptr,
                     id, ++last_serial_});
  push(ranges_.back());
  note_depth();
  if (autograd != nullptr) {
    calls(*autograd).enter(label, id, last_serial_);
  }
  return {thread_, last_serial_};
}

Token RangeStack::open_text(wire::Meaning meaning, std::string_view text) {
  OpenRange& range = ranges_.emplace_back();
  range.meaning = meaning;
  range.domain = &Domain::of(meaning);
  range.sink = current_sink.load(std::memory_order_acquire);
  range.serial = ++last_serial_;
  range.text = std::make_unique<std::string>(text);
  push(range);
  note_depth();
  return {thread_, last_serial_};
}

void RangeStack::close_top() {
  const OpenRange& range = ranges_.back();
  pop(range);
  const bool is_call = range.is_call;
  const std::uint64_t serial = range.serial;
  ranges_.pop_back();
  note_depth();
  if (is_call && calls_) {
    calls_->leave(serial);
  }
}

const OpenRange* RangeStack::find(Token token) const {
  const auto found = find_serial(ranges_, token.serial);
  return owns(token) && found != ranges_.rend() ? &*found : nullptr;
}

bool RangeStack::close(Token token) {
  if (!owns(token)) {
    ask_owner_to_close(token);
    return true;
  }
  if (ranges_.empty() || ranges_.back().serial != token.serial) {
    return close_anywhere(token.serial);
  }
  close_top();
  return true;
}

TORCH_NVTX_SIDE_PATH void RangeStack::ask_owner_to_close(Token token) {
  const std::scoped_lock lock(fork_safe_mutex<RangeStack>());
  if (const auto owner = directory().find(token.thread); owner != directory().end()) {
    owner->second->requests_.push_back(token.serial);
    owner->second->has_requests_ = true;
  }
}

TORCH_NVTX_SIDE_PATH bool RangeStack::close_anywhere(std::uint64_t serial) {
  const auto found = find_serial(ranges_, serial);
  if (found == ranges_.rend()) {
    return false;
  }
  // NVTX keeps one stack per domain and can pop only its top.
  const Domain* domain = found->domain;
  const bool is_call = found->is_call;
  std::for_each(ranges_.rbegin(), std::next(found), [domain](const OpenRange& range) {
    if (range.domain == domain) {
      pop(range);
    }
  });
  const auto above = ranges_.erase(std::next(found).base());
  std::for_each(above, ranges_.end(), [domain](const OpenRange& range) {
    if (range.domain == domain) {
      push(range);
    }
  });
  if (is_call && calls_) {
    calls_->leave(serial);
  }
  return true;
}

TORCH_NVTX_SIDE_PATH void RangeStack::close_requested() {
  std::vector<std::uint64_t> serials;
  {
    const std::scoped_lock lock(fork_safe_mutex<RangeStack>());
    serials.swap(requests_);
    has_requests_ = false;
  }
  for (const auto serial : serials) {
    close({thread_, serial});
  }
}

}  // namespace torch_nvtx
