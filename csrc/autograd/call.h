#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "nvtx/api.h"

namespace torch_nvtx {

// The core's table, set once when this library is imported.
inline const TorchNvtxApi* core = nullptr;

struct Call;
using CallPtr = std::shared_ptr<const Call>;

// One run of a paired forward range: all that is needed to open its gradient range later.
struct Call {
  Call(const TorchNvtxLabel* label, std::uint64_t id, CallPtr outer)
      : label(label), id(id), parent(std::move(outer)), depth(parent ? parent->depth + 1 : 0) {
    core->retain(label);
    alive.fetch_add(1, std::memory_order_relaxed);
  }
  ~Call() {
    core->release(label);
    alive.fetch_sub(1, std::memory_order_relaxed);
  }

  Call(const Call&) = delete;
  Call(Call&&) = delete;
  Call& operator=(const Call&) = delete;
  Call& operator=(Call&&) = delete;

  static inline std::atomic<std::size_t> alive{0};

  const TorchNvtxLabel* label;
  std::uint64_t id;
  CallPtr parent;
  std::size_t depth;
};

}  // namespace torch_nvtx
