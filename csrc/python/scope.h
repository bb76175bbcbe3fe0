#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "nvtx/ranges.h"
#include "python/listeners.h"

namespace torch_nvtx {

// A label together with the ranges open under it, so that one Python object can be entered again
// while it is open, and by several threads. The caller serialises access, with the GIL.
class Scope {
 public:
  Scope(LabelRef label, Kind kind) : label_(std::move(label)), kind_(kind) {}

  std::uint64_t enter(std::uint64_t id) {
    RangeStack& stack = RangeStack::of_this_thread();
    last_serial_before_switch(stack);
    return open_.emplace_back(torch_nvtx::enter(stack, *label_, kind_, id)).id;
  }

  // Returns false if the range was closed already.
  bool leave(bool failed) {
    if (open_.empty()) {
      return false;
    }
    RangeStack& stack = RangeStack::of_this_thread();
    auto found = std::find_if(open_.rbegin(), open_.rend(),
                              [&](const Entered& entered) { return stack.owns(entered.token); });
    if (found == open_.rend()) {
      found = open_.rbegin();  // a suspended block that another thread resumed
    }
    const Token token = found->token;
    open_.erase(std::next(found).base());
    bool was_open = false;
    close_and_notify(stack, token, [&] { was_open = torch_nvtx::leave(stack, token, failed); });
    return was_open;
  }

  // Whether this thread has one of the user's ranges open inside this one.
  [[nodiscard]] bool has_open_user_range() const {
    const std::uint64_t own = open_.empty() ? 0 : open_.back().token.serial;
    const auto& ranges = RangeStack::of_this_thread().ranges();
    return std::any_of(ranges.begin(), ranges.end(), [own](const OpenRange& range) {
      return range.kind != Kind::kInternal && range.serial > own;
    });
  }

  [[nodiscard]] const Label& label() const { return *label_; }

 private:
  LabelRef label_;
  Kind kind_;
  std::vector<Entered> open_;
};

}  // namespace torch_nvtx
