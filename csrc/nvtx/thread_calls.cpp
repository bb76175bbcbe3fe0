#include "nvtx/thread_calls.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <utility>

#include "nvtx/call_table.h"
#include "nvtx/hot_path.h"
#include "nvtx/range_stack.h"

namespace torch_nvtx {
namespace {

// Not one of torch's warnings: under `python -W error`, that would fail the backward pass.
TORCH_NVTX_SIDE_PATH void say_once_that_calls_were_dropped() {
  static std::atomic<bool> is_said{false};
  if (!is_said.exchange(true)) {
    static_cast<void>(
        std::fputs("torch_nvtx: some gradient ranges are missing, because too many annotated calls "
                   "ran between their forward and their backward. Annotate fewer layers, with "
                   "max_depth= or include=.\n",
                   stderr));
  }
}

}  // namespace

ThreadCalls::ThreadCalls(RangeStack& stack, const TorchNvtxAutograd& autograd)
    : stack_(&stack),
      next_sequence_number_(autograd.next_sequence_number),
      thread_(autograd.thread().number) {}

const CallPtr& ThreadCalls::innermost() const {
  const Frame& frame = frames_.back();
  return frame.calls.empty() ? frame.base : frame.calls.back().call;
}

void ThreadCalls::note_innermost() {
  call_table::note(thread_, next_sequence_number_(), innermost());
}

void ThreadCalls::enter(const Label& label, std::uint64_t id, std::uint64_t serial) {
  CallPtr call(*pool_, label, id, innermost());
  frames_.back().calls.push_back({serial, std::move(call)});
  note_innermost();
}

void ThreadCalls::leave(std::uint64_t serial) {
  if (auto& calls = frames_.back().calls; !calls.empty() && calls.back().serial == serial) {
    calls.pop_back();
    note_innermost();
  } else {
    leave_out_of_turn(serial);
  }
}

TORCH_NVTX_SIDE_PATH void ThreadCalls::leave_out_of_turn(std::uint64_t serial) {
  for (auto frame = frames_.rbegin(); frame != frames_.rend(); ++frame) {
    auto& calls = frame->calls;
    const auto found = std::find_if(calls.rbegin(), calls.rend(), [serial](const Forward& open) {
      return open.serial == serial;
    });
    if (found == calls.rend()) {
      continue;
    }
    // Calls that overlap this one go on without it, under their old ids.
    CallPtr parent = found->call->parent;
    for (auto above = calls.erase(std::next(found).base()); above != calls.end(); ++above) {
      above->call = CallPtr(*pool_, *above->call->label, above->call->id, parent);
      parent = above->call;
    }
    note_innermost();
    return;
  }
}

void ThreadCalls::push_frame() {
  frames_.push_back({frames_.back().base, {}});
  note_innermost();
}

void ThreadCalls::pop_frame() {
  frames_.pop_back();
  show_gradient(frames_.back().base);
  note_innermost();
}

void ThreadCalls::run_node(std::uint64_t thread, std::uint64_t sequence) {
  auto [owner, was_dropped] = call_table::find(thread, sequence);
  if (was_dropped) {
    say_once_that_calls_were_dropped();
  }
  Frame& frame = frames_.back();
  if (owner.get() == frame.base.get() && frame.calls.empty()) {
    return;
  }
  // A range that an earlier node left open must not claim this node's work.
  frame.calls.clear();
  frame.base = std::move(owner);
  show_gradient(frame.base);
  note_innermost();
}

void ThreadCalls::show_gradient(const CallPtr& call) {
  // Ids are compared, since a resumed generator is a new Call for the same range.
  const auto is_shown = [this](const Call* wanted) {
    for (; wanted != nullptr; wanted = wanted->parent.get()) {
      if (wanted->depth >= gradients_.size() || gradients_[wanted->depth].call->id != wanted->id) {
        return false;
      }
      if (gradients_[wanted->depth].call.get() == wanted) {
        break;
      }
    }
    return true;
  };
  const Call* kept = call.get();
  while (!is_shown(kept)) {
    kept = kept->parent.get();
  }
  const std::size_t shared = kept != nullptr ? kept->depth + 1 : 0;

  while (gradients_.size() > shared) {
    const TorchNvtxToken token = gradients_.back().token;
    gradients_.pop_back();
    stack_->close(token);
  }
  gradients_.resize(call ? call->depth + 1 : 0);
  for (const CallPtr* next = &call; next->get() != kept; next = &(*next)->parent) {
    gradients_[(*next)->depth].call = *next;
  }
  for (std::size_t depth = shared; depth < gradients_.size(); ++depth) {
    Gradient& gradient = gradients_[depth];
    gradient.token = stack_->open_gradient(*gradient.call->label, gradient.call->id);
  }
}

}  // namespace torch_nvtx
