// Finds where a piece of a long JSON array can be cut, so that a parser gets whole items.
#pragma once

#include <cstddef>
#include <string_view>

namespace torch_nvtx::report {

struct Cut {
  std::size_t items_end = 0;  // just after the last whole object, or 0
  std::size_t array_end = 0;  // just after the array's closing bracket, or 0
};

// The text begins between two items. Whether it is valid is left to the parser.
inline Cut find_cut(std::string_view text) {
  Cut cut;
  std::ptrdiff_t depth = 0;
  for (std::size_t at = 0; at < text.size() && depth >= 0; ++at) {
    const char character = text[at];
    if (character == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) {
        at += text[at] == '\\' ? 1 : 0;
      }
    } else if (character == '{' || character == '[') {
      ++depth;
    } else if (character == ']' && depth == 0) {
      return {at, at + 1};
    } else if ((character == '}' || character == ']') && --depth == 0) {
      cut.items_end = at + 1;
    }
  }
  return cut;
}

}  // namespace torch_nvtx::report
