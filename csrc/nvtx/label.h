#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "nvtx/api.h"
#include "nvtx/domain.h"

namespace torch_nvtx {

enum class Phase : std::uint8_t { kForward, kRecompute, kBackward };

using Payload = std::variant<std::monostate, std::uint64_t, std::int64_t, double>;
using Category = std::variant<std::monostate, std::uint32_t, std::string>;

struct Style {
  std::string message;
  Domain* domain = &Domain::unnamed();
  std::optional<std::uint32_t> color;
  Category category;
  Payload payload;
  // A paired range carries a sequence id and gets a gradient range.
  bool paired = false;
  std::optional<std::string> gradient_message;
  Domain* gradient_domain = nullptr;
  wire::Meaning meaning = wire::Meaning::kProgram;  // of a paired range, only whose it is

  [[nodiscard]] bool has_category() const { return category.index() != 0; }
  [[nodiscard]] bool has_payload() const { return payload.index() != 0; }
};

class Label;

struct ReleaseLabel {
  void operator()(const Label* label) const;
};
using LabelRef = std::unique_ptr<const Label, ReleaseLabel>;

// How a range looks in each of its phases. Shared between threads.
class Label {
 public:
  static LabelRef make(Style style);
  // One per name, and never freed, like the string that NVTX registers for it.
  static const Label& for_layer(const std::string& name);

  // The count is intrusive so that a layer's label, which is never freed, can skip it.
  [[nodiscard]] LabelRef share() const {
    if (!is_layer_) {
      references_.fetch_add(1, std::memory_order_relaxed);
    }
    return LabelRef(this);
  }

  [[nodiscard]] bool is_layer() const { return is_layer_; }
  [[nodiscard]] const Style& style() const { return style_; }
  [[nodiscard]] Domain& domain(Phase phase) const;
  [[nodiscard]] wire::Meaning meaning(Phase phase) const;
  [[nodiscard]] const std::string& message(Phase phase) const {
    const auto& renamed = style_.gradient_message;
    return phase == Phase::kBackward && renamed ? *renamed : style_.message;
  }

  // They point into the label, and hold the user's payload. They are prepared on first use, so that
  // phases which never run register nothing with the tool.
  [[nodiscard]] const nvtxEventAttributes_t& nvtx_attributes(Phase phase) const {
    const auto index = static_cast<std::size_t>(phase);
    if (!is_prepared_[index].load(std::memory_order_acquire)) {
      prepare(phase);
    }
    return attributes_[index];
  }

  // For one that is about to be used, while torch's work can still hide the wait for memory.
  void prefetch() const {
    constexpr std::size_t kCacheLine = 64;
    for (std::size_t at = 0; at < sizeof(Label); at += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(this) + at);
    }
  }

  // The memory of all labels that can be freed.
  static std::size_t bytes_alive();

  Label(const Label&) = delete;
  Label(Label&&) = delete;
  Label& operator=(const Label&) = delete;
  Label& operator=(Label&&) = delete;

 private:
  friend ReleaseLabel;

  Label(Style style, bool is_layer);
  ~Label();
  void prepare(Phase phase) const;
  [[nodiscard]] std::uint32_t category(Phase phase) const;
  [[nodiscard]] std::size_t bytes() const;

  bool is_layer_;
  mutable std::array<std::atomic<bool>, 3> is_prepared_{};
  mutable std::atomic<std::size_t> references_{1};
  Style style_;
  mutable std::array<nvtxEventAttributes_t, 3> attributes_{};
};

inline void ReleaseLabel::operator()(const Label* label) const {
  if (!label->is_layer_ && label->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    delete label;
  }
}

// The style of one of torch_nvtx's own ranges or marks.
Style own_style(wire::Meaning meaning, std::string message);

// Attributes that point at `text` and say nothing else.
nvtxEventAttributes_t text_attributes(const std::string& text);

}  // namespace torch_nvtx
