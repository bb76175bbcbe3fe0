#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "nvtx/label.h"

namespace torch_nvtx {

struct Call;
using CallPtr = std::shared_ptr<const Call>;

// One run of a paired forward range: all that is needed to open its gradient range later.
struct Call {
  Call(const Label& label, std::uint64_t id, CallPtr outer)
      : label(label.share()),
        id(id),
        parent(std::move(outer)),
        depth(parent ? parent->depth + 1 : 0) {
    alive.fetch_add(1, std::memory_order_relaxed);
  }
  ~Call() { alive.fetch_sub(1, std::memory_order_relaxed); }

  Call(const Call&) = delete;
  Call(Call&&) = delete;
  Call& operator=(const Call&) = delete;
  Call& operator=(Call&&) = delete;

  static inline std::atomic<std::size_t> alive{0};

  LabelRef label;
  std::uint64_t id;
  CallPtr parent;
  std::size_t depth;
};

}  // namespace torch_nvtx
