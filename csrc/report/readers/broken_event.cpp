#include "report/readers/broken_event.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>

#include "report/events/labels.h"

namespace torch_nvtx::report {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kSpace = " \t\r\n";

// Takes these words from the start of the text, with any space before each. False if they are not
// all there.
bool take(std::string_view& text, std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
    if (!starts_with(text, word)) {
      return false;
    }
    text.remove_prefix(word.size());
  }
  return true;
}

bool begins(std::string_view text, std::initializer_list<std::string_view> words) {
  return take(text, words);
}

JsonDocument parse(std::string_view text) {
  return JsonDocument(yyjson_read(text.data(), text.size(), kJsonFlags));
}

// What follows the first key of this name.
std::optional<std::string_view> after_key(std::string_view text, std::string_view key) {
  const std::string quoted = '"' + std::string(key) + '"';
  for (auto at = text.find(quoted); at != kNowhere; at = text.find(quoted, at + 1)) {
    if (std::string_view rest = text.substr(at); take(rest, {quoted, ":", ""})) {
      return rest;
    }
  }
  return std::nullopt;
}

// Adds the key and its value to `members`, if the text has it. False if the value is broken.
bool copy_member(std::string_view text, std::string_view key, std::string& members) {
  const auto rest = after_key(text, key);
  if (!rest) {
    return true;
  }
  const JsonDocument value = parse(*rest);
  const std::size_t length = value != nullptr ? yyjson_doc_get_read_size(value.get()) : 0;
  if (length == 0 ||
      !(begins(rest->substr(length), {","}) || begins(rest->substr(length), {"}"}))) {
    return false;
  }
  members.append(members.empty() ? "\"" : ",\"").append(key).append("\":");
  members.append(rest->substr(0, length));
  return true;
}

// The name runs to the key that Kineto writes next.
std::optional<std::string_view> raw_name(std::string_view event) {
  const auto rest = after_key(event, "name");
  if (!rest || !starts_with(*rest, "\"")) {
    return std::nullopt;
  }
  for (auto at = rest->find('"', 1); at != kNowhere; at = rest->find('"', at + 1)) {
    if (const auto next = rest->substr(at + 1);
        begins(next, {",", "\"pid\"", ":"}) || begins(next, {",", "\"ph\"", ":"})) {
      return rest->substr(1, at - 1);
    }
  }
  return std::nullopt;
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const char character : text) {
    result.append(character == '"' || character == '\\' ? "\\" : "").push_back(character);
  }
  return result;
}

}  // namespace

std::size_t length_of_broken_event(std::string_view text) {
  for (auto at = text.find('}'); at != kNowhere; at = text.find('}', at + 1)) {
    const std::string_view next = text.substr(at + 1);
    const bool is_followed = begins(next, {",", "{", "\"ph\"", ":"}) ||
                             begins(next, {",", "{", "\"name\"", ":"}) || begins(next, {"]"});
    // A name may hold anything, and the event's time comes after it.
    if (is_followed && after_key(text.substr(0, at), "ts")) {
      return at + 1;
    }
  }
  return 0;
}

JsonDocument salvage(std::string_view event) {
  const auto name = raw_name(event);
  if (!name) {
    return nullptr;
  }
  const auto name_start = static_cast<std::size_t>(name->data() - event.data());
  std::string rest(event);
  rest.erase(name_start, name->size());
  // Damage between two events would join them, and lose the second.
  if (const auto first = after_key(rest, "ts"); !first || after_key(*first, "ts")) {
    return nullptr;
  }
  const std::string_view listed = after_key(rest, "args").value_or("");
  std::string members = R"("name":")" + escaped(*name) + '"';
  std::string arguments;
  bool is_whole = after_key(rest, "ph") && (after_key(rest, "cat") || !after_key(rest, "dur"));
  for (const auto* key : {"ph", "cat", "pid", "tid", "ts", "dur"}) {
    is_whole &= copy_member(rest, key, members);
  }
  for (const auto* key :
       {"finished", "correlation", "device", "inDevice", "stream", "Sequence number",
        "Fwd thread id", "Input Dims", "Input Strides", "Input type", "Bytes", "Total Allocated",
        "Addr", "Device Type", "Device Id"}) {
    is_whole &= copy_member(listed, key, arguments);
  }
  for (const auto* key : {"name", "Concrete Inputs", "Process Group Name"}) {
    copy_member(listed, key, arguments);  // these hold the program's texts
  }
  return is_whole ? parse('{' + members + R"(,"args":{)" + arguments + "}}") : nullptr;
}

}  // namespace torch_nvtx::report
