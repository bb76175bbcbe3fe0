// An allocator for the call table's small, long-lived records.
//
// From malloc they would fill the holes that torch's own short-lived objects reuse every step. The
// heap would then fragment, and each step would pay for fresh pages. Tiny layers do not show this:
// measure a change here on GPT-2, in benchmarks/layers.py.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <memory_resource>
#include <new>

namespace torch_nvtx {

// Slots of one size. One thread at a time takes from a pool. Any thread gives a slot back, for the
// next pool that runs out. A pool never shrinks. It takes no lock, so a fork is safe.
class Pool {
 public:
  static constexpr std::size_t kSlotSize = 32;

  struct Release {
    void operator()(Pool* pool) const { pool->claimed_.store(false, std::memory_order_release); }
  };
  using Claim = std::unique_ptr<Pool, Release>;

  // A pool for the calling thread. Records outlive their thread, so a pool is never destroyed: it
  // passes to a later thread.
  static Claim claim() {
    static std::atomic<Pool*> pools{nullptr};
    for (Pool* pool = pools.load(std::memory_order_acquire); pool != nullptr; pool = pool->next) {
      if (!pool->claimed_.exchange(true, std::memory_order_acquire)) {
        return Claim(pool);
      }
    }
    auto* pool = new Pool;
    push(pools, pool);
    return Claim(pool);
  }

  void* take() {
    if (ready_ == nullptr && returned_.load(std::memory_order_relaxed) != nullptr) {
      take_returned();
    }
    if (ready_ == nullptr) {
      void* fresh = fresh_.allocate(kSlotSize, kSlotSize);
      __builtin_prefetch(static_cast<Slot*>(fresh) + 4, 1);
      return fresh;
    }
    Slot* slot = ready_;
    ready_ = slot->next;
    __builtin_prefetch(ready_, 1);
    return slot;
  }

  static void give_back(void* memory) { push(returned_, new (memory) Slot); }

 private:
  struct alignas(kSlotSize) Slot {
    Slot* next = nullptr;
  };
  static constexpr std::size_t kFirstBlockSize = std::size_t{1} << 20U;

  template <typename Node>
  static void push(std::atomic<Node*>& list, Node* node) {
    node->next = list.load(std::memory_order_relaxed);
    while (!list.compare_exchange_weak(node->next, node, std::memory_order_release,
                                       std::memory_order_relaxed)) {
    }
  }

  // Only the whole list can be taken without a lock. Most of it goes back, or a thread that seldom
  // needs a slot would keep them all from the others.
  [[gnu::noinline]] void take_returned() {
    constexpr int kShare = 512;
    Slot* last = ready_ = returned_.exchange(nullptr, std::memory_order_acquire);
    for (int kept = 1; last != nullptr && kept < kShare; ++kept) {
      last = last->next;
    }
    Slot* none = nullptr;
    if (last != nullptr &&
        returned_.compare_exchange_strong(none, last->next, std::memory_order_release)) {
      last->next = nullptr;
    }
  }

  Slot* ready_ = nullptr;  // only the claiming thread touches these two
  std::pmr::monotonic_buffer_resource fresh_{kFirstBlockSize};
  static inline std::atomic<Slot*> returned_{nullptr};
  std::atomic<bool> claimed_{true};
  Pool* next = nullptr;
};

}  // namespace torch_nvtx
