// Finds an instruction's line in a copy of its code's co_linetable. Python's own function trusts
// the table, and ours may have been copied while it was being freed.
#pragma once

#include <Python.h>

#include <cstdint>
#include <string_view>

namespace torch_nvtx {

#if PY_VERSION_HEX >= 0x030B0000

// An entry begins with a byte that has its top bit set, and holds its form and its count of
// instructions. Objects/locations.md in CPython describes the forms.
inline int change_of_line(std::string_view entry) {
  const unsigned form = unsigned{static_cast<unsigned char>(entry[0])} >> 3U & 15U;
  if (form != 13 && form != 14) {
    return form == 11 || form == 12 ? static_cast<int>(form) - 10 : 0;
  }
  unsigned value = 0;
  for (std::size_t at = 1; at < entry.size() && at <= 4; ++at) {
    const unsigned byte = static_cast<unsigned char>(entry[at]);
    value |= (byte & 63U) << (6 * (at - 1));
    if ((byte & 64U) == 0) {
      break;
    }
  }
  return static_cast<int>(value >> 1U) * ((value & 1U) != 0 ? -1 : 1);
}

// `offset` is in bytes, and -2 before the first instruction. Returns 0 if it is not in the code.
inline int line_at(std::string_view table, std::int64_t line, std::intptr_t offset) {
  for (std::size_t at = 0; at < table.size() && offset >= -2; ++at) {
    if (const unsigned byte = static_cast<unsigned char>(table[at]); (byte & 128U) != 0) {
      line += change_of_line(table.substr(at));
      const std::intptr_t size = 2 * static_cast<std::intptr_t>((byte & 7U) + 1);
      if (offset < size) {
        return static_cast<int>(line);
      }
      offset -= size;
    }
  }
  return 0;
}

#else

// Pairs of a count of bytes and a change of line, which is -128 where there is none.
inline int line_at(std::string_view table, std::int64_t line, std::intptr_t offset) {
  for (std::size_t at = 0; at + 1 < table.size() && offset >= -2; at += 2) {
    const auto change = static_cast<signed char>(table[at + 1]);
    line += change != -128 ? change : 0;
    const std::intptr_t size = static_cast<unsigned char>(table[at]);
    if (offset < size) {
      return static_cast<int>(line);
    }
    offset -= size;
  }
  return 0;
}

#endif

}  // namespace torch_nvtx
