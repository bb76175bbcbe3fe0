// Gives the events of format 1 their meanings. That format told most of them by domain and name.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "wire/wire.h"

namespace torch_nvtx::wire::format_1 {

inline constexpr std::uint32_t kForwardCategory = 0x7FFF0001;
inline constexpr std::uint32_t kBackwardCategory = 0x7FFF0002;
// The id of a paired range with a category of the program's was above this.
inline constexpr std::uint64_t kCategorisedIdBase = 1'000'000'000'000;

// In a torch.profiler trace, the annotation's type stood for those two categories.
inline std::uint32_t category_of_annotation_type(unsigned type) {
  constexpr std::array<std::uint32_t, 3> kCategories{0, kForwardCategory, kBackwardCategory};
  return type < kCategories.size() ? kCategories[type] : 0;
}

struct Event {
  std::string_view domain;
  std::string_view text;
  std::uint32_t category;
  std::optional<std::uint64_t> payload;
};

inline Meaning meaning_of_mark(const Event& event) {
  if (event.domain == kForwardDomain) {
    return event.text.rfind("sizes = ", 0) == 0 ? Meaning::kShapes : Meaning::kProgram;
  }
  for (const Meaning meaning : {Meaning::kMemory, Meaning::kBytes, Meaning::kVerdict}) {
    if (event.domain == describe(meaning).domain) {
      return meaning;
    }
  }
  return Meaning::kProgram;
}

inline Meaning meaning_in_loop_domain(const Event& event) {
  for (const Meaning meaning : {Meaning::kWindow, Meaning::kRecording, Meaning::kOwnWait,
                                Meaning::kEpoch, Meaning::kCommunication, Meaning::kStep}) {
    if (event.text == describe(meaning).name) {
      return meaning;
    }
  }
  return event.payload ? Meaning::kStep : Meaning::kStepPart;
}

// The two categories alone are believed of a process with no domain of ours, such as one in C++.
inline Meaning meaning_of_range(const Event& event, bool has_loop_domain) {
  if (event.category == kBackwardCategory) {
    return event.domain == kGradientDomain ? Meaning::kLayerBackward : Meaning::kBackward;
  }
  if (event.category == kForwardCategory ||
      (has_loop_domain && event.category != 0 && event.payload > kCategorisedIdBase)) {
    if (event.domain == kRecomputeDomain) {
      return Meaning::kLayerRecompute;
    }
    return event.domain == kForwardDomain ? Meaning::kLayerForward : Meaning::kForward;
  }
  if (!has_loop_domain) {
    return Meaning::kProgram;
  }
  if (event.domain == kOperatorDomain && event.category == 0 &&
      event.text.find("::") != std::string_view::npos) {
    return Meaning::kOperator;
  }
  if (event.domain == kLoopDomain) {
    return meaning_in_loop_domain(event);
  }
  return event.domain == kFusedDomain ? Meaning::kFused : Meaning::kProgram;
}

}  // namespace torch_nvtx::wire::format_1
