#include "report/readers/trace_reader.h"

#include <algorithm>

#include "report/readers/broken_event.h"

namespace torch_nvtx::report {
namespace {

constexpr std::size_t kLongestEvent = 16U << 20U;

}  // namespace

bool TraceReader::add(std::string_view piece) {
  text_.append(piece);
  scratch_.assign(text_).append(YYJSON_PADDING_SIZE, '\0');
  pool_.resize(std::max(pool_.size(), yyjson_read_max_memory_usage(text_.size(), kJsonFlags)));
  std::size_t at = 0;
  while ((at = std::min(text_.find_first_not_of(", \t\r\n", at), text_.size())) < text_.size()) {
    if (text_[at] == ']') {
      length_ += at;
      return true;
    }
    const std::size_t length = read_event(at, piece.empty());
    if (length == 0) {
      break;
    }
    at += length;
    ++count_;
  }
  if (text_.size() - at > kLongestEvent) {
    refuse(at);
  }
  length_ += at;
  text_.erase(0, at);
  return false;
}

std::size_t TraceReader::read_event(std::size_t at, bool is_last_piece) {
  yyjson_alc allocator{};
  yyjson_alc_pool_init(&allocator, pool_.data(), pool_.size());
  yyjson_read_err error{};
  yyjson_doc* event = yyjson_read_opts(scratch_.data() + at, text_.size() - at,
                                       kJsonFlags | YYJSON_READ_INSITU, &allocator, &error);
  if (event != nullptr) {
    add_event(JsonObject(yyjson_doc_get_root(event)));
    return yyjson_doc_get_read_size(event);
  }
  if (error.code == YYJSON_READ_ERROR_UNEXPECTED_END && !is_last_piece) {
    return 0;
  }
  // The parser may have written into the events that follow.
  const std::size_t touched = std::min(error.pos + YYJSON_PADDING_SIZE, text_.size() - at);
  std::copy_n(text_.data() + at, touched, scratch_.data() + at);
  return read_broken_event(at);
}

std::size_t TraceReader::read_broken_event(std::size_t at) {
  const std::string_view rest = std::string_view(text_).substr(at);
  const std::size_t length = length_of_broken_event(rest);
  if (length > 0) {
    const JsonDocument event = salvage(rest.substr(0, length));
    if (event == nullptr) {
      refuse(at);
    }
    add_event(JsonObject(yyjson_doc_get_root(event.get())));
  }
  return length;
}

void TraceReader::refuse(std::size_t at) const {
  throw BadProfile("it is damaged: its event " + std::to_string(count_ + 1) + ", at byte " +
                   std::to_string(length_ + at) + " of the list, is no JSON");
}

}  // namespace torch_nvtx::report
