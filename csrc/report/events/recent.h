// Remembers the latest answers of a hash table. Steps repeat, so the same few keys are asked for
// millions of times, and std::unordered_map divides and follows two pointers for each.
#pragma once

#include <cstdint>
#include <vector>

namespace torch_nvtx::report {

template <typename Value, unsigned kBits = 12>
class Recent {
 public:
  template <typename Find>
  Value get(std::uint64_t key, Find find) {
    constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    Entry& entry = entries_[key * kGoldenRatio >> (64 - kBits)];
    if (!entry.is_set || entry.key != key) {
      const Value value = find();
      entry = {key, value, true};
    }
    return entry.value;
  }

 private:
  struct Entry {
    std::uint64_t key;
    Value value;
    bool is_set;
  };

  std::vector<Entry> entries_ = std::vector<Entry>(std::size_t{1} << kBits);
};

}  // namespace torch_nvtx::report
