#include "recorder/recorder.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "recorder/json.h"
#include "recorder/trace_file.h"
#include "recorder/window.h"
#include "wire/wire.h"

namespace torch_nvtx::recorder {
namespace {

// Domains and registered strings are both pointers to their text, already quoted for JSON.
std::string_view quoted(const void* handle) {
  return handle != nullptr ? *static_cast<const std::string*>(handle) : std::string_view("\"\"");
}

struct Recorder {
  std::mutex mutex;
  TraceFile file;
  pid_t process = getpid();
  std::string line;
  std::unordered_set<std::string> texts;
  std::map<std::pair<nvtxDomainHandle_t, std::uint32_t>, std::string> categories;
  std::map<pid_t, std::string> thread_names;
  bool has_written_names = false;
  // For each pushed range, whether it was written. Holds no empty stack.
  std::map<std::pair<pid_t, nvtxDomainHandle_t>, std::vector<bool>> pushed;
  std::unordered_map<nvtxRangeId_t, std::string> started;  // the fields that the end repeats
  std::unordered_set<nvtxRangeId_t> captures;
  Window window;
  nvtxRangeId_t last_range = 0;
};

// Never freed: other libraries send events while static destructors run.
Recorder& recorder() {
  static Recorder* const instance = [] {
    pthread_atfork([] { recorder().mutex.lock(); }, [] { recorder().mutex.unlock(); },
                   [] {
                     Recorder& child = recorder();
                     child.file.detach();
                     child.process = getpid();
                     child.has_written_names = false;
                     child.thread_names.clear();
                     child.pushed.clear();
                     child.captures.clear();
                     child.started.clear();
                     child.mutex.unlock();
                   });
    static_cast<void>(std::atexit([] {
      const std::scoped_lock lock(recorder().mutex);
      recorder().file.trim();
    }));
    return new Recorder;
  }();
  return *instance;
}

// Made as the library loads. A child would inherit a local static that is half made, and hang on
// it. NOLINTNEXTLINE(bugprone-throwing-static-initialization,cert-err58-cpp)
[[maybe_unused]] const Recorder& made_early = recorder();

void write_thread_name(Recorder& all, pid_t thread, const std::string& name) {
  std::string event = R"({"ph":"M","name":"thread_name","pid":)" + std::to_string(all.process) +
                      R"(,"tid":)" + std::to_string(thread) + R"(,"args":{"name":)";
  append_string(event, name);
  all.file.append(event + "}}");
}

void write_category(Recorder& all, nvtxDomainHandle_t domain, std::uint32_t category,
                    const std::string& name) {
  std::string event = R"({"ph":"M","name":"category_name","pid":)" + std::to_string(all.process) +
                      R"(,"cat":)" + std::string(quoted(domain)) + R"(,"args":{"category":)" +
                      std::to_string(category) + R"(,"name":)";
  append_string(event, name);
  all.file.append(event + "}}");
}

pid_t this_thread(const Recorder& all) {
  thread_local pid_t thread = 0;
  thread_local pid_t process = 0;
  if (std::exchange(process, all.process) != all.process) {
    thread = static_cast<pid_t>(syscall(SYS_gettid));
  }
  return thread;
}

// Names wait for the first event, so that a process with none gets no file, and a forked child
// gets them too.
void write_names(Recorder& all, pid_t thread) {
  if (!std::exchange(all.has_written_names, true)) {
    for (const auto& [key, name] : all.categories) {
      write_category(all, key.first, key.second, name);
    }
    for (const auto& [named, name] : all.thread_names) {
      write_thread_name(all, named, name);
    }
  }
  thread_local std::pair<pid_t, int> named_in{};
  const std::pair file(all.process, all.file.window_number());
  if (std::exchange(named_in, file) != file && all.thread_names.count(thread) == 0) {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    write_thread_name(all, thread, name.data());
  }
}

// Builds one event while it holds the recorder's lock.
class Event {
 public:
  Event() : all_(recorder()), lock_(all_.mutex), thread_(this_thread(all_)), line_(all_.line) {
    line_ = "{";
  }

  Recorder& all() { return all_; }
  [[nodiscard]] pid_t thread() const { return thread_; }
  std::string& line() { return line_; }

  void add_domain(nvtxDomainHandle_t domain) { line_.append(R"("cat":)").append(quoted(domain)); }

  void add_message(const nvtxEventAttributes_t& attributes) {
    const auto& message = attributes.message;
    line_ += R"(,"name":)";
    if (attributes.messageType == NVTX_MESSAGE_TYPE_REGISTERED) {
      line_ += quoted(message.registered);
    } else if (attributes.messageType == NVTX_MESSAGE_TYPE_UNICODE) {
      append_string(line_, to_utf8(message.unicode));
    } else {
      const bool has_text =
          attributes.messageType == NVTX_MESSAGE_TYPE_ASCII && message.ascii != nullptr;
      append_string(line_, has_text ? message.ascii : "");
    }
  }

  void add_arguments(nvtxDomainHandle_t domain, const nvtxEventAttributes_t& attributes) {
    line_ += R"(,"args":{)";
    if (attributes.category != 0) {
      append_number(key("category"), attributes.category);
      const auto name = all_.categories.find({domain, attributes.category});
      if (name != all_.categories.end()) {
        append_string(key("category_name"), name->second);
      }
    }
    if (attributes.colorType == NVTX_COLOR_ARGB) {
      append_number(key("color"), attributes.color);
    }
    add_payload(attributes);
    line_ += '}';
  }

  // Returns false outside the capture window. An end is written if its beginning was.
  bool write(char phase) {
    if (phase != 'E' && phase != 'e' && !all_.window.is_open()) {
      return false;
    }
    if (const int number = all_.window.number(); number != all_.file.window_number()) {
      all_.file.move_to_window(number);
      all_.has_written_names = false;
    }
    write_names(all_, thread_);
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    const auto nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(now).count();
    key("ph").append({'"', phase, '"'});
    append_number(key("pid"), all_.process);
    append_number(key("tid"), thread_);
    // Microseconds with three decimals. The leading 1 keeps the zeros, and gives way to the point.
    append_number(key("ts"), nanoseconds / 1000);
    const std::size_t point = line_.size();
    append_number(line_, 1000 + (nanoseconds % 1000));
    line_[point] = '.';
    all_.file.append(line_ += '}');
    return true;
  }

 private:
  std::string& key(std::string_view name) {
    return line_.append(line_.back() == '{' ? "\"" : ",\"").append(name).append("\":");
  }

  void add_payload(const nvtxEventAttributes_t& attributes) {
    const auto& payload = attributes.payload;
    switch (attributes.payloadType) {
      case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
        append_number(key("payload"), payload.ullValue);
        break;
      case NVTX_PAYLOAD_TYPE_INT64:
        append_number(key("payload"), payload.llValue);
        break;
      case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
        append_number(key("payload"), payload.uiValue);
        break;
      case NVTX_PAYLOAD_TYPE_INT32:
        append_number(key("payload"), payload.iValue);
        break;
      case NVTX_PAYLOAD_TYPE_DOUBLE:
        append_real(key("payload"), payload.dValue);
        break;
      case NVTX_PAYLOAD_TYPE_FLOAT:
        append_real(key("payload"), payload.fValue);
        break;
      default:
        break;
    }
  }

  Recorder& all_;
  std::scoped_lock<std::mutex> lock_;
  pid_t thread_;
  std::string& line_;
};

const nvtxEventAttributes_t& or_blank(const nvtxEventAttributes_t* attributes) {
  static const nvtxEventAttributes_t blank{};
  return attributes != nullptr ? *attributes : blank;
}

// Equal texts get one handle, since every library that uses NVTX creates its domains anew.
void* intern(const std::string& text) {
  std::string json;
  append_string(json, text);
  const std::scoped_lock lock(recorder().mutex);
  return const_cast<std::string*>(&*recorder().texts.insert(std::move(json)).first);
}

}  // namespace

std::string to_utf8(const wchar_t* text) {
  std::string bytes;
  for (; text != nullptr && *text != 0; ++text) {
    const auto point = std::char_traits<wchar_t>::to_int_type(*text);
    if (point < 0x80) {
      bytes += static_cast<char>(point);
      continue;
    }
    unsigned trailing = 1U + (point >= 0x800 ? 1U : 0U) + (point >= 0x10000 ? 1U : 0U);
    bytes += static_cast<char>((0xFF80U >> trailing) | (point >> (6 * trailing)));
    while (trailing-- > 0) {
      bytes += static_cast<char>(0x80U | ((point >> (6 * trailing)) & 0x3FU));
    }
  }
  return bytes;
}

nvtxDomainHandle_t create_domain(const std::string& name) {
  return static_cast<nvtxDomainHandle_t>(intern(name));
}

nvtxStringHandle_t register_string(const std::string& text) {
  return static_cast<nvtxStringHandle_t>(intern(text));
}

void name_category(nvtxDomainHandle_t domain, std::uint32_t category, const std::string& name) {
  Recorder& all = recorder();
  const std::scoped_lock lock(all.mutex);
  all.categories[{domain, category}] = name;
  if (all.has_written_names) {
    write_category(all, domain, category, name);
  }
}

void name_thread(std::uint32_t thread, const std::string& name) {
  Recorder& all = recorder();
  const std::scoped_lock lock(all.mutex);
  all.thread_names[static_cast<pid_t>(thread)] = name;
  if (all.has_written_names) {
    write_thread_name(all, static_cast<pid_t>(thread), name);
  }
}

void mark(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  Event event;
  event.add_domain(domain);
  event.add_message(or_blank(attributes));
  event.add_arguments(domain, or_blank(attributes));
  event.write('i');
}

int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  Event event;
  event.add_domain(domain);
  event.add_message(or_blank(attributes));
  event.add_arguments(domain, or_blank(attributes));
  auto& stack = event.all().pushed[{event.thread(), domain}];
  stack.push_back(event.write('B'));
  return static_cast<int>(stack.size()) - 1;
}

int pop(nvtxDomainHandle_t domain) {
  Event event;
  auto& pushed = event.all().pushed;
  const auto found = pushed.find({event.thread(), domain});
  if (found == pushed.end()) {
    return -1;
  }
  if (found->second.back()) {
    event.add_domain(domain);
    event.write('E');
  }
  found->second.pop_back();
  const auto depth = static_cast<int>(found->second.size());
  if (depth == 0) {
    pushed.erase(found);
  }
  return depth;
}

nvtxRangeId_t start(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  Event event;
  const nvtxRangeId_t id = ++event.all().last_range;
  event.add_domain(domain);
  event.add_message(or_blank(attributes));
  if (wire::meaning_of(or_blank(attributes).category) == wire::Meaning::kWindow) {
    event.all().captures.insert(id);
    event.all().window.open();
  }
  event.line() += R"(,"id2":{"local":")" + std::to_string(id) + "\"}";
  std::string fields = event.line();
  event.add_arguments(domain, or_blank(attributes));
  if (event.write('b')) {
    event.all().started.emplace(id, std::move(fields));
  }
  return id;
}

void end(nvtxRangeId_t id) {
  Event event;
  if (const auto started = event.all().started.extract(id)) {
    event.line() = started.mapped();
    event.write('e');
  }
  if (event.all().captures.erase(id) > 0) {
    event.all().window.close();
  }
}

}  // namespace torch_nvtx::recorder
