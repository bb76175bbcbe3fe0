#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "nvtx/label.h"
#include "nvtx/pool.h"

namespace torch_nvtx {

struct Call;

// Shares a Call between threads. A std::shared_ptr would double the table of calls, and a step
// pays for each new page of that.
class CallPtr {
 public:
  CallPtr() = default;
  CallPtr(Pool& pool, const Label& label, std::uint64_t id, CallPtr parent);
  CallPtr(const CallPtr& other);
  CallPtr(CallPtr&& other) noexcept : call_(std::exchange(other.call_, nullptr)) {}
  ~CallPtr();

  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment,cert-oop54-cpp): the copy comes first
  CallPtr& operator=(const CallPtr& other) { return *this = CallPtr(other); }
  CallPtr& operator=(CallPtr&& other) noexcept {
    CallPtr taken(std::move(other));
    std::swap(call_, taken.call_);
    return *this;
  }

  [[nodiscard]] const Call* get() const { return call_; }
  const Call* operator->() const { return call_; }
  explicit operator bool() const { return call_ != nullptr; }

  static inline std::atomic<std::size_t> calls_alive{0};

 private:
  Call* call_ = nullptr;
};

// One run of a paired forward range: all that is needed to open its gradient range later.
struct Call {
  LabelRef label;
  std::uint64_t id;
  CallPtr parent;
  std::uint32_t depth;
  std::atomic<std::uint32_t> references{1};
};
static_assert(sizeof(Call) <= Pool::kSlotSize);

inline CallPtr::CallPtr(Pool& pool, const Label& label, std::uint64_t id, CallPtr parent) {
  const std::uint32_t depth = parent ? parent->depth + 1 : 0;
  call_ = new (pool.take()) Call{label.share(), id, std::move(parent), depth};
  calls_alive.fetch_add(1, std::memory_order_relaxed);
}

inline CallPtr::CallPtr(const CallPtr& other) : call_(other.call_) {
  if (call_ != nullptr) {
    call_->references.fetch_add(1, std::memory_order_relaxed);
  }
}

[[gnu::noinline]] inline void destroy(Call* call) {
  call->~Call();
  Pool::give_back(call);
  CallPtr::calls_alive.fetch_sub(1, std::memory_order_relaxed);
}

inline CallPtr::~CallPtr() {
  if (call_ != nullptr && call_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    destroy(call_);
  }
}

}  // namespace torch_nvtx
