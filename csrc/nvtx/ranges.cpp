#include "nvtx/ranges.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>
#include <utility>

#include "nvtx/budget.h"
#include "nvtx/fork_safe_mutex.h"
#include "nvtx/hot_path.h"
#include "nvtx/profiler_sink.h"

namespace torch_nvtx {
namespace {

std::atomic<const TorchNvtxAutograd*> followed{nullptr};
// It stays, for a backward pass that outlasts the session.
std::atomic<const TorchNvtxAutograd*> last_followed{nullptr};

TorchNvtxActivity activity_of(const TorchNvtxAutograd* autograd) {
  return autograd != nullptr ? autograd->activity() : TorchNvtxActivity::kIdle;
}

ThreadCalls& calls_of_this_thread() { return RangeStack::of_this_thread().calls(*last_followed); }

// Unique in the process, and never 0.
std::uint64_t next_id() {
  static std::atomic<std::uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

TORCH_NVTX_HOT_PATH void begin_node(std::uint64_t thread, std::uint64_t sequence) {
  calls_of_this_thread().run_node(thread, sequence);
}

bool is_in_recompute(const RangeStack& stack) {
  const auto& ranges = stack.ranges();
  return std::any_of(ranges.begin(), ranges.end(),
                     [](const OpenRange& range) { return range.phase == Phase::kRecompute; });
}

// Checkpointing turns grad mode on to run a block again. With it off, a user's range belongs to
// their own hook or backward function, unless it lies inside a block that is being run again.
bool is_recompute(TorchNvtxActivity activity, const Label& label, const RangeStack& stack) {
  const bool is_part_of_loop = !label.style().paired && !wire::is_programs(label.style().meaning);
  if (activity == TorchNvtxActivity::kIdle || is_part_of_loop) {
    return false;
  }
  return label.is_layer() || activity == TorchNvtxActivity::kInNodeWithGrad ||
         is_in_recompute(stack);
}

// Innermost first. Returns whether it closed any.
template <typename Predicate>
bool close_if(RangeStack& stack, Predicate predicate) {
  const std::size_t before = stack.ranges().size();
  for (std::size_t index = before; index-- > 0;) {
    if (const OpenRange& range = stack.ranges()[index]; predicate(range)) {
      stack.close(stack.token_of(range));
    }
  }
  return stack.ranges().size() != before;
}

TORCH_NVTX_SIDE_PATH void close_what_an_error_skipped(RangeStack& stack, Token token) {
  if (const OpenRange* range = stack.find(token)) {
    // A pushed range may yet be popped by a handler further out. In a recompute it never is:
    // checkpointing stops early by raising, and catches that itself.
    const bool recompute = range->phase == Phase::kRecompute;
    close_if(stack, [&](const OpenRange& inner) {
      return inner.serial > token.serial &&
             (inner.kind == Kind::kMarker || (recompute && inner.kind == Kind::kPushed));
    });
  }
}

// Leaves out the ranges that exist only under a profiler.
int depth_of(const OpenRange& range, const RangeStack& stack) {
  const auto counts = [&range](const OpenRange& other) {
    const Domain* domain = other.label ? other.label->style().domain : other.domain;
    return other.serial < range.serial && other.kind != Kind::kInternal && domain == range.domain &&
           !(other.label && other.label->is_layer());
  };
  return static_cast<int>(std::count_if(stack.ranges().begin(), stack.ranges().end(), counts));
}

struct Started {
  Sink* sink;
  std::uint64_t in_sink;
  LabelRef label;  // a tool may read the message until the range ends
};

std::unordered_map<std::uint64_t, Started>& started() {
  static auto& ranges = *new std::unordered_map<std::uint64_t, Started>;
  return ranges;
}

}  // namespace

TORCH_NVTX_HOT_PATH Entered enter(RangeStack& stack, const Label& label, Kind kind,
                                  std::uint64_t id) {
  const TorchNvtxAutograd* autograd = followed_autograd();
  const bool recompute = is_recompute(activity_of(autograd), label, stack);
  const Phase phase = recompute ? Phase::kRecompute : Phase::kForward;
  const bool is_new = label.style().paired && id == 0;
  if (is_new) {
    id = next_id();
  }

  const Token token = stack.open(label, kind, phase, id, label.style().paired ? autograd : nullptr);
  if (is_new && label.style().has_payload()) {
    emit_mark(label, phase);
  }
  return {token, id, phase};
}

TORCH_NVTX_HOT_PATH bool leave(RangeStack& stack, Token token, bool failed) {
  if (failed) {
    close_what_an_error_skipped(stack, token);
  }
  return stack.close(token);
}

bool close_markers() {
  return close_if(RangeStack::of_this_thread(),
                  [](const OpenRange& range) { return range.kind == Kind::kMarker; });
}

int push(RangeStack& stack, const Label& label) {
  stack.open(label, Kind::kPushed, Phase::kForward, 0);
  return depth_of(stack.ranges().back(), stack);
}

std::optional<Pushed> last_pushed(const RangeStack& stack, const Domain& domain) {
  const auto& ranges = stack.ranges();
  const auto found = std::find_if(ranges.rbegin(), ranges.rend(), [&](const OpenRange& range) {
    return range.kind == Kind::kPushed && range.domain == &domain;
  });
  if (found == ranges.rend()) {
    return std::nullopt;
  }
  return Pushed{stack.token_of(*found), depth_of(*found, stack)};
}

std::uint64_t start(const Label& label) {
  Sink* sink = current_sink;
  Started range{sink, sink != nullptr ? sink->start(label) : 0, label.share()};
  budget.charge(label.style().message.size());
  const std::uint64_t id = next_id();
  const std::scoped_lock lock(fork_safe_mutex<Started>());
  started().emplace(id, std::move(range));
  return id;
}

bool end(std::uint64_t id) {
  std::unique_lock lock(fork_safe_mutex<Started>());
  const auto entry = started().extract(id);
  lock.unlock();
  if (entry && entry.mapped().sink != nullptr) {
    entry.mapped().sink->end(*entry.mapped().label, entry.mapped().in_sink);
  }
  return !entry.empty();
}

[[gnu::noinline]] void emit_mark(const Label& label, Phase phase) {
  if (Sink* sink = current_sink) {
    sink->mark(label, phase);
    budget.charge(label.style().message.size());
  }
}

void mark_text(wire::Meaning meaning, const std::string& text) {
  if (Sink* sink = current_sink) {
    sink->mark_text(meaning, text);
    budget.charge(text.size());
  }
}

std::optional<Token> enter_inner_recompute(RangeStack& stack, const std::string& name) {
  if (activity_of(followed_autograd()) == TorchNvtxActivity::kIdle || is_in_recompute(stack)) {
    return std::nullopt;
  }
  const LabelRef label = Label::make(own_style(wire::Meaning::kInnerRecompute, name));
  return stack.open(*label, Kind::kInternal, Phase::kRecompute, 0);
}

bool is_open(const std::string& message) {
  const auto& ranges = RangeStack::of_this_thread().ranges();
  return std::any_of(ranges.begin(), ranges.end(), [&message](const OpenRange& range) {
    return range.kind != Kind::kInternal && range.label && range.label->style().message == message;
  });
}

const TorchNvtxAutograd* followed_autograd() { return followed.load(std::memory_order_acquire); }

const TorchNvtxApi& api() {
  static const TorchNvtxApi table{
      kTorchNvtxApiVersion,
      [](const TorchNvtxAutograd* autograd) {
        if (autograd != nullptr) {
          last_followed = autograd;
        }
        followed = autograd;
      },
      [] { calls_of_this_thread().push_frame(); },
      [] { calls_of_this_thread().pop_frame(); },
      begin_node,
      [](wire::Meaning meaning, const char* text, std::size_t size) {
        return RangeStack::of_this_thread().open_text(meaning, {text, size});
      },
      [](Token token) { RangeStack::of_this_thread().close(token); },
      [](wire::Meaning meaning, const char* text) { mark_text(meaning, text); },
      [](std::size_t text_bytes) {
        budget.charge(text_bytes);
        return current_sink != nullptr;
      },
      start_annotating,
      begin_programs_annotation,
      end_annotation,
      [] { sampler_hooks.note_collective.load()(); },
      [] { sampler_hooks.note_allocation.load()(); },
      [](bool is_in_backward) { return sampler_hooks.begin_line.load()(is_in_backward); },
  };
  return table;
}

}  // namespace torch_nvtx
