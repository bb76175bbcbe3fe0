#pragma once

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <array>

#include "autograd/compat.h"

namespace torch_nvtx {

// A set that mostly holds a few nodes. A hash table's branches go by their addresses, which change
// every step, and the CPU's wrong guesses would cost more than all else that is done for a node.
class NodeSet {
 public:
  void insert(const Node* node) {
    for (const Node*& slot : few_) {
      if (slot == nullptr || slot == node) {
        slot = node;
        return;
      }
    }
    insert_among_many(node);
  }

  // It may have been put in more than one place.
  void erase(const Node* node) {
    for (const Node*& slot : few_) {
      slot = slot == node ? nullptr : slot;
    }
    if (!many_.empty()) {
      many_.erase(node);
    }
  }

  [[nodiscard]] bool empty() const {
    return many_.empty() &&
           std::all_of(few_.begin(), few_.end(), [](const Node* slot) { return slot == nullptr; });
  }

 private:
  [[gnu::noinline]] void insert_among_many(const Node* node) { many_.insert(node); }

  std::array<const Node*, 8> few_{};
  ska::flat_hash_set<const Node*> many_;
};

}  // namespace torch_nvtx
