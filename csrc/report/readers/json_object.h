// Reads an object of a parsed JSON trace. Any value may be missing, or of the wrong type.
#pragma once

#include <yyjson.h>

#include <cmath>
#include <cstdint>
#include <exception>
#include <optional>
#include <string_view>

#include "report/events/units.h"

namespace torch_nvtx::report {

// An event is not what the trace's writer would have written.
struct BadEvent : std::exception {};

// Borrows the value.
class JsonObject {
 public:
  // Null stands for an empty object.
  explicit JsonObject(yyjson_val* value) : value_(value) {
    if (value != nullptr && !yyjson_is_obj(value)) {
      throw BadEvent();
    }
  }

  [[nodiscard]] yyjson_val* find(std::string_view key) const {
    yyjson_val* found = yyjson_obj_getn(value_, key.data(), key.size());
    return yyjson_is_null(found) ? nullptr : found;
  }

  [[nodiscard]] JsonObject object(std::string_view key) const { return JsonObject(find(key)); }
  [[nodiscard]] std::string_view text(std::string_view key) const { return to_text(find(key)); }
  [[nodiscard]] std::string_view text_or_empty(std::string_view key) const {
    yyjson_val* found = find(key);
    return found != nullptr ? to_text(found) : std::string_view();
  }

  // Empty for anything but a whole number, which some tools save with a point. Wraps around.
  [[nodiscard]] std::optional<std::int64_t> whole(std::string_view key) const {
    return to_whole(find(key));
  }

  // In nanoseconds, and empty for a number that can be no time. A double cannot hold the Unix time
  // in those, so the fraction is scaled apart.
  [[nodiscard]] std::optional<Time> microseconds_if_possible(std::string_view key) const {
    yyjson_val* found = find(key);
    if (!yyjson_is_num(found)) {
      throw BadEvent();
    }
    const double value = yyjson_get_num(found);
    if (!(std::abs(value) < static_cast<double>(kLatest) / 1000)) {
      return std::nullopt;
    }
    const auto whole_part = static_cast<Time>(value);
    return (whole_part * 1000) + std::llround((value - static_cast<double>(whole_part)) * 1000);
  }

  [[nodiscard]] Time microseconds(std::string_view key) const {
    if (const auto time = microseconds_if_possible(key)) {
      return *time;
    }
    throw BadEvent();
  }

  static std::string_view to_text(yyjson_val* value) {
    if (!yyjson_is_str(value)) {
      throw BadEvent();
    }
    return {yyjson_get_str(value), yyjson_get_len(value)};
  }

  static std::optional<std::int64_t> to_whole(yyjson_val* value) {
    if (yyjson_is_int(value)) {
      return yyjson_get_sint(value);
    }
    const double real = yyjson_is_real(value) ? yyjson_get_real(value) : NAN;
    if (std::abs(real) < 0x1p63 && real == std::trunc(real)) {
      return static_cast<std::int64_t>(real);
    }
    return std::nullopt;
  }

 private:
  yyjson_val* value_;
};

}  // namespace torch_nvtx::report
