// Every kind of event that torch_nvtx emits.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "nvtx/api.h"
#include "nvtx/label.h"
#include "nvtx/range_stack.h"

namespace torch_nvtx {

struct Entered {
  Token token;
  std::uint64_t id;  // 0 unless the label is paired
  Phase phase;
};

// Opens a forward or recompute range. Pass the id of an earlier one to resume it, else 0.
Entered enter(RangeStack& stack, const Label& label, Kind kind, std::uint64_t id);

// `failed` says that an exception is passing, so that ends and pops inside may have been skipped.
// Returns false if the range was closed already.
bool leave(RangeStack& stack, Token token, bool failed);

// Returns whether any start() on this thread still waited for its end().
bool close_markers();

// Returns the range's zero-based depth among the user's ranges.
int push(RangeStack& stack, const Label& label);

struct Pushed {
  Token token;
  int depth;
};

// The range that a pop in this domain is to close.
std::optional<Pushed> last_pushed(const RangeStack& stack, const Domain& domain);

// Ranges that may end on another thread. `end` returns false for an id that is not open.
std::uint64_t start(const Label& label);
bool end(std::uint64_t id);

void emit_mark(const Label& label, Phase phase = Phase::kForward);

void mark_text(wire::Meaning meaning, const std::string& text);

// For the call of a layer that has no range. If checkpointing is running it again and no range says
// so yet, this opens one, under `name`.
std::optional<Token> enter_inner_recompute(RangeStack& stack, const std::string& name);

// Whether this thread is inside a range with this message, in any domain.
bool is_open(const std::string& message);

// Set once there has been a sampler. The torch-bound part calls them through the API.
struct SamplerHooks {
  std::atomic<void (*)()> note_collective{[] {}};
  std::atomic<void (*)()> note_allocation{[] {}};
  std::atomic<bool (*)(bool)> begin_line{[](bool /*is_in_backward*/) { return false; }};
};
inline SamplerHooks sampler_hooks;

const TorchNvtxApi& api();

// Null unless the torch-bound part is following autograd.
const TorchNvtxAutograd* followed_autograd();

}  // namespace torch_nvtx
