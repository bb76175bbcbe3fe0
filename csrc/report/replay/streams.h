// What the builder of a graph knows of the GPU: the last node on each stream, and when work ended.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "report/events/events.h"

namespace torch_nvtx::report {

class Streams {
 public:
  // `all` is in the order of launch.
  explicit Streams(const std::vector<const Work*>& all) : nodes_(all.size(), kNone) {
    ends_.reserve(all.size());
    for (Index index = 0; index < all.size(); ++index) {
      ends_.emplace_back(all[index]->end, index);
    }
    sort_unless_sorted(ends_, std::less<>());
  }

  // The node that ends last of those queued so far, or kNone.
  Index& tail(std::int64_t device, std::int64_t stream) {
    return tails_.try_emplace({stream, device}, kNone).first->second;
  }

  // Kineto gives the stream that another waits for without its device.
  [[nodiscard]] Index tail_on_any_device(std::int64_t device, std::int64_t stream) const {
    auto found = tails_.find({stream, device});
    found = found != tails_.end() ? found : tails_.lower_bound({stream, INT64_MIN});
    return found != tails_.end() && found->first.first == stream ? found->second : kNone;
  }

  [[nodiscard]] const auto& tails() const { return tails_; }

  void set_node(Index work, Index node) { nodes_[work] = node; }

  // Of the work that is launched by now, the node of the last that ended in the span, or kNone.
  [[nodiscard]] Index last_to_end_in(Span span) const {
    constexpr int kMostTries = 64;
    auto next = first_from(ends_, span.end + 1, [](const auto& each) { return each.first; });
    for (int tries = 0; tries < kMostTries && next != ends_.begin(); ++tries) {
      if ((--next)->first < span.start) {
        break;
      }
      if (nodes_[next->second] != kNone) {
        return nodes_[next->second];
      }
    }
    return kNone;
  }

 private:
  std::map<std::pair<std::int64_t, std::int64_t>, Index> tails_;  // by stream and device
  std::vector<std::pair<Time, Index>> ends_;
  std::vector<Index> nodes_;
};

}  // namespace torch_nvtx::report
