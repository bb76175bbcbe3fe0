#include "nvtx/budget.h"

#include "nvtx/fork_safe_mutex.h"
#include "nvtx/hot_path.h"
#include "nvtx/sink.h"

namespace torch_nvtx {

Amount Budget::used() const { return {limit_.events - events_left_, limit_.bytes - bytes_left_}; }

void Budget::aim_at(Amount limit, Amount used) {
  limit_ = limit;
  events_left_ = limit.events - used.events;
  bytes_left_ = limit.bytes - used.bytes;
}

void Budget::start(Amount soft, Amount hard, std::int64_t bytes_per_event) {
  const std::scoped_lock lock(fork_safe_mutex<Budget>());
  stage_ = Stage::kBelowSoft;
  hard_ = hard;
  bytes_per_event_ = bytes_per_event;
  has_news_ = false;
  aim_at(soft, {});
}

Amount Budget::stop() {
  const std::scoped_lock lock(fork_safe_mutex<Budget>());
  const Amount total = stage_ != Stage::kOff ? used() : Amount{};
  stage_ = Stage::kOff;
  aim_at({kEndless, kEndless}, {});
  return total;
}

TORCH_NVTX_SIDE_PATH void Budget::pass_limit() {
  std::unique_lock lock(fork_safe_mutex<Budget>());
  if (events_left_ > 0 && bytes_left_ > 0) {  // another thread was first
    return;
  }
  const bool is_soft = stage_ == Stage::kBelowSoft;
  const bool is_hard = stage_ == Stage::kBelowHard;
  aim_at(is_soft ? hard_ : Amount{kEndless, kEndless}, used());
  if (is_soft || is_hard) {
    stage_ = is_soft ? Stage::kBelowHard : Stage::kSpent;
    has_news_ = true;
  }
  lock.unlock();
  if (Sink* sink = is_hard ? current_sink.exchange(nullptr) : nullptr) {
    sink->mark_text(wire::Meaning::kVerdict, wire::kLimitMark);
  }
}

}  // namespace torch_nvtx
