#pragma once

#include <cstdint>
#include <limits>

namespace torch_nvtx::report {

using Time = std::int64_t;  // nanoseconds
using Index = std::uint32_t;

inline constexpr Index kNone = std::numeric_limits<Index>::max();
// Times stay within these two, so that a difference cannot overflow.
inline constexpr Time kLatest = std::numeric_limits<Time>::max() / 4;
inline constexpr Time kEarliest = -kLatest;

inline constexpr Time kMillisecond = 1'000'000;
inline constexpr Time kSecond = 1000 * kMillisecond;

}  // namespace torch_nvtx::report
