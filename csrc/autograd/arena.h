// An allocator for the call table's small, long-lived records.
//
// From malloc they would fill the holes that torch's own short-lived objects reuse every step. The
// heap would then fragment, and each step would pay for fresh pages. Tiny layers do not show this:
// measure a change here on GPT-2, in benchmarks/layers.py.
#pragma once

#include <atomic>
#include <cstddef>
#include <new>

namespace torch_nvtx {

// Hands out memory in order. A block is freed with the last object in it, by any thread.
class Arena {
 public:
  Arena() = default;
  ~Arena() { retire(); }
  Arena(const Arena&) = delete;
  Arena(Arena&&) = delete;
  Arena& operator=(const Arena&) = delete;
  Arena& operator=(Arena&&) = delete;

  void* allocate(std::size_t bytes) {
    bytes = kWord + ((bytes + kWord - 1) / kWord * kWord);
    if (block_ == nullptr || used_ + bytes > kBlockSize) {
      retire();
      block_ = new (operator new(kBlockSize)) Block;
      used_ = sizeof(Block);
      objects_ = 0;
    }
    ++objects_;
    // Each object follows a pointer to its block. Finding that by alignment would fragment the
    // heap.
    auto** header = new (reinterpret_cast<char*>(block_) + used_) Block*(block_);
    used_ += bytes;
    return static_cast<void*>(header + 1);
  }

  static void free(void* object) { release(static_cast<Block**>(object)[-1], 1); }

 private:
  static constexpr std::size_t kBlockSize = std::size_t{1} << 15U;
  static constexpr std::size_t kWord = sizeof(void*);

  // The count starts too high and is corrected once, so that allocating needs no atomic operation.
  struct Block {
    std::atomic<std::size_t> count{kBlockSize};
  };

  static void release(Block* block, std::size_t count) {
    if (block->count.fetch_sub(count, std::memory_order_acq_rel) == count) {
      operator delete(block);
    }
  }

  void retire() {
    if (block_ != nullptr) {
      release(block_, kBlockSize - objects_);
      block_ = nullptr;
    }
  }

  Block* block_ = nullptr;
  std::size_t used_ = 0;
  std::size_t objects_ = 0;
};

// For std::allocate_shared.
template <typename T>
struct InArena {
  using value_type = T;

  explicit InArena(Arena& source) : arena(&source) {}
  template <typename Other>
  InArena(const InArena<Other>& other) : arena(other.arena) {}

  T* allocate(std::size_t count) {
    static_assert(alignof(T) <= alignof(void*));
    return static_cast<T*>(arena->allocate(count * sizeof(T)));
  }
  void deallocate(T* object, std::size_t /*count*/) { Arena::free(object); }
  bool operator==(const InArena& /*other*/) const { return true; }
  bool operator!=(const InArena& /*other*/) const { return false; }

  Arena* arena;
};

}  // namespace torch_nvtx
