// Counts what is recorded, so that a recording can end before it fills the disk.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>

namespace torch_nvtx {

struct Amount {
  std::int64_t events = 0;
  std::int64_t bytes = 0;
};

class Budget {
 public:
  // At `soft`, the session is told, and may let the step finish. At `hard`, the place is marked
  // and no further event reaches a sink, though open ranges still close. An event takes
  // `bytes_per_event` besides its text.
  void start(Amount soft, Amount hard, std::int64_t bytes_per_event);
  // Returns what was used since the start.
  Amount stop();

  // Every range and mark comes here. Threads may lose a count to each other, which is cheaper than
  // an atomic sum and does no harm.
  void charge(std::size_t text_bytes) {
    const std::int64_t events = add(events_left_, -1);
    const std::int64_t bytes =
        add(bytes_left_, -static_cast<std::int64_t>(text_bytes) -
                             bytes_per_event_.load(std::memory_order_relaxed));
    if (__builtin_expect(events <= 0 || bytes <= 0, 0)) {
      pass_limit();
    }
  }

  // True once after each of the two limits.
  bool take_news() {
    return has_news_.load(std::memory_order_relaxed) && has_news_.exchange(false);
  }

 private:
  enum class Stage : std::uint8_t { kOff, kBelowSoft, kBelowHard, kSpent };
  static constexpr std::int64_t kEndless = std::numeric_limits<std::int64_t>::max() / 2;

  static std::int64_t add(std::atomic<std::int64_t>& sum, std::int64_t change) {
    const std::int64_t result = sum.load(std::memory_order_relaxed) + change;
    sum.store(result, std::memory_order_relaxed);
    return result;
  }
  [[nodiscard]] Amount used() const;
  void aim_at(Amount limit, Amount used);
  void pass_limit();

  std::atomic<std::int64_t> events_left_{kEndless};
  std::atomic<std::int64_t> bytes_left_{kEndless};
  std::atomic<std::int64_t> bytes_per_event_{0};
  std::atomic<bool> has_news_{false};
  // Under the mutex.
  Stage stage_ = Stage::kOff;
  Amount limit_{kEndless, kEndless};
  Amount hard_;
};

inline Budget budget;

}  // namespace torch_nvtx
