// Kineto escapes nothing, so a quote or a backslash in a name or an argument breaks the event's
// JSON. This recovers the keys that a report reads from such an event.
#pragma once

#include <yyjson.h>

#include <cstddef>
#include <memory>
#include <string_view>

namespace torch_nvtx::report {

// Kineto writes `inf` for a copy's bandwidth, and any bytes in a name.
inline const yyjson_read_flag kJsonFlags =
    YYJSON_READ_STOP_WHEN_DONE | YYJSON_READ_ALLOW_INF_AND_NAN | YYJSON_READ_ALLOW_INVALID_UNICODE;

struct FreeJson {
  void operator()(yyjson_doc* document) const { yyjson_doc_free(document); }
};
using JsonDocument = std::unique_ptr<yyjson_doc, FreeJson>;

// Of the event with which the text begins. 0 if the text does not show where it ends.
std::size_t length_of_broken_event(std::string_view text);

// Null if more is broken than names and arguments that a report does not need.
JsonDocument salvage(std::string_view event);

}  // namespace torch_nvtx::report
