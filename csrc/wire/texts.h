// The texts of the events that hold figures.
//
// kOperator  "NAME ARGUMENT;ARGUMENT". A tensor is "float[2,8]", and `?` stands for sizes that are
//            not plain numbers. torch_nvtx/report/_costs/signature.py takes the arguments apart.
//            One named "inductor::recompute" says that the next heavy operator is a recompute.
// kShapes    "sizes = " and a JSON list, with the sizes of each of a layer's inputs.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace torch_nvtx::wire {

template <typename... Numbers>
void append_numbers(std::string& text, Numbers... numbers) {
  (text.append(text.empty() ? "" : " ").append(std::to_string(numbers)), ...);
}

// The words of the text that are numbers.
inline std::vector<std::int64_t> numbers_in(std::string_view text) {
  std::vector<std::int64_t> numbers;
  for (std::size_t at = 0; at < text.size(); at = std::min(text.find(' ', at), text.size()) + 1) {
    std::int64_t number = 0;
    if (std::from_chars(text.data() + at, text.data() + text.size(), number).ec == std::errc()) {
      numbers.push_back(number);
    }
  }
  return numbers;
}

// kBytes: an operator's traffic.
inline constexpr std::int64_t kUnknownBytes = -1;

inline std::string bytes_text(std::int64_t bytes) {
  return bytes != kUnknownBytes ? std::to_string(bytes) : "?";
}
inline std::int64_t read_bytes(std::string_view text) {
  const auto numbers = numbers_in(text);
  return numbers.empty() ? kUnknownBytes : numbers[0];
}

// kMemory.
inline constexpr int kCpu = -1;

struct Memory {
  enum Kind : std::uint8_t { kChange, kOutOfMemory, kHeld } kind;
  std::int64_t device;
  std::uint64_t address;
  std::int64_t bytes;  // below 0 for a free
  std::int64_t total;  // for kHeld: 0 for parameters, 1 for gradients and 2 for optimizer state
};

inline std::string memory_text(const Memory& event) {
  std::string text;
  if (event.kind == Memory::kChange) {
    append_numbers(text, event.device, event.address, event.bytes, event.total);
  } else if (event.kind == Memory::kOutOfMemory) {
    append_numbers(text = "oom", event.device, event.bytes, event.total);
  } else {
    append_numbers(text = "holds", event.device, event.total, event.address, event.bytes);
  }
  return text;
}

// Adds a block to the text of another that has the same device and holder.
inline void append_held(std::string& text, const Memory& event) {
  append_numbers(text, event.address, event.bytes);
}

template <typename Take>
void read_memory(std::string_view text, Take take) {
  const auto numbers = numbers_in(text);
  const auto address = [&numbers](std::size_t at) {
    return static_cast<std::uint64_t>(numbers[at]);
  };
  if (text.rfind("holds ", 0) == 0) {
    for (std::size_t at = 2; at + 1 < numbers.size(); at += 2) {
      take(Memory{Memory::kHeld, numbers[0], address(at), numbers[at + 1], numbers[1]});
    }
  } else if (text.rfind("oom ", 0) == 0 && numbers.size() == 3) {
    take(Memory{Memory::kOutOfMemory, numbers[0], 0, numbers[1], numbers[2]});
  } else if (numbers.size() == 4) {
    take(Memory{Memory::kChange, numbers[0], address(1), numbers[2], numbers[3]});
  }
}

// kCollective, a mark inside the kCommunication range of the collective's call.
struct Collective {
  std::string operation;
  std::int64_t bytes = 0;               // that this rank puts in
  std::optional<std::uint64_t> number;  // torch's count of the group's collectives, this one too
  std::optional<std::int64_t> peer;     // of a send or a receive: its rank in the group
  int ranks = 0;
  std::string group;  // the same on all its ranks
};

// As in "allreduce bytes=4096 number=7 ranks=2 group=0". The group's name runs to the end.
inline std::string collective_text(const Collective& call) {
  return call.operation + " bytes=" + std::to_string(call.bytes) +
         (call.number ? " number=" + std::to_string(*call.number) : "") +
         (call.peer ? " peer=" + std::to_string(*call.peer) : "") +
         " ranks=" + std::to_string(call.ranks) + " group=" + call.group;
}

inline std::string_view group_of_collective(std::string_view text) {
  constexpr std::string_view kKey = " group=";
  const auto at = text.find(kKey);
  return at != std::string_view::npos ? text.substr(at + kKey.size()) : std::string_view();
}

}  // namespace torch_nvtx::wire
