// A third of the time of filling a large vector goes into page faults. An idle core can take those.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <future>
#include <utility>
#include <vector>

namespace torch_nvtx::report {

// Maps the room that the vectors have reserved, and changes no byte of it. Before Linux 5.14 it
// does nothing.
template <typename... Vectors>
std::future<void> map_ahead(Vectors&... vectors) {
  constexpr std::size_t kPiece = 1U << 20U;
  const std::vector<std::pair<char*, std::size_t>> rooms{
      {reinterpret_cast<char*>(vectors.data()), vectors.capacity() * sizeof(*vectors.data())}...};
  if (rooms.front().second < 4 * kPiece) {
    return {};
  }
  return std::async([rooms] {
    constexpr int kPopulateWrite = 23;  // which older headers lack
    constexpr std::size_t kPieces = 64;
    for (std::size_t piece = 0; piece < kPieces; ++piece) {  // side by side, as they are filled
      for (const auto& [start, size] : rooms) {
        char* from = start + (size / kPieces * piece);
        madvise(from - (reinterpret_cast<std::uintptr_t>(from) % 4096), size / kPieces,
                kPopulateWrite);
      }
    }
  });
}

}  // namespace torch_nvtx::report
