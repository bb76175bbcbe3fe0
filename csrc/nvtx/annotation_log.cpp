#include "nvtx/annotation_log.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <string>

#include "nvtx/fork_safe_mutex.h"
#include "nvtx/range_stack.h"

namespace torch_nvtx {
namespace {

std::size_t room_for(std::size_t name_size) {
  constexpr std::size_t kAlignment = alignof(AnnotationLog::Entry);
  return sizeof(AnnotationLog::Entry) + ((name_size + kAlignment - 1) / kAlignment * kAlignment);
}

std::int32_t& known_thread() {
  thread_local std::int32_t thread = 0;
  return thread;
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function
[[maybe_unused]] const int forgets_thread_in_child =
    pthread_atfork(nullptr, nullptr, [] { known_thread() = 0; });

std::int32_t this_thread() {
  std::int32_t& thread = known_thread();
  return thread != 0 ? thread : thread = this_thread_id().number;
}

void append_microseconds(std::string& text, std::int64_t nanoseconds) {
  const std::int64_t whole = std::max<std::int64_t>(nanoseconds, 0);
  text.append(std::to_string(whole / 1000)).append(".");
  text.append(std::to_string(1000 + (whole % 1000)), 1);  // the leading 1 keeps the zeros
}

}  // namespace

AnnotationLog::~AnnotationLog() {
  for (const Block& block : blocks_) {
    munmap(block.memory, block.size);
  }
}

void* AnnotationLog::take(std::size_t bytes) {
  constexpr std::size_t kBlockSize = std::size_t{4} << 20U;
  const std::scoped_lock lock(fork_safe_mutex<AnnotationLog, SpinLock>());
  if (blocks_.empty() || blocks_.back().size - blocks_.back().used < bytes) {
    const std::size_t size = std::max(bytes, kBlockSize);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      return nullptr;
    }
    blocks_.push_back({static_cast<char*>(memory), size, 0});
  }
  Block& block = blocks_.back();
  block.used += bytes;
  return block.memory + block.used - bytes;
}

AnnotationLog::Entry* AnnotationLog::begin(std::string_view name, std::int64_t number) {
  void* memory = take(room_for(name.size()));
  if (memory == nullptr) {
    return nullptr;
  }
  name.copy(static_cast<char*>(memory) + sizeof(Entry), name.size());
  return new (memory)
      Entry{cycles(), 0, number, this_thread(), static_cast<std::uint32_t>(name.size())};
}

bool AnnotationLog::write(std::FILE* file, std::int64_t base) const {
  const std::string place = R"(","pid":)" + std::to_string(getpid()) + R"(,"tid":)";
  std::string line;
  for (const Block& block : blocks_) {
    for (const char* next = block.memory; next < block.memory + block.used;) {
      const Entry& entry = *reinterpret_cast<const Entry*>(next);
      const std::int64_t start = to_unix_time(entry.start, started_, stopped_);
      line.assign(",\n").append(R"({"ph":"X","cat":"user_annotation","name":")");
      line.append(next + sizeof(Entry), entry.name_size).append(place);
      line.append(std::to_string(entry.thread)).append(R"(,"ts":)");
      append_microseconds(line, start - base);
      append_microseconds(
          line.append(R"(,"dur":)"),
          to_unix_time(entry.end != 0 ? entry.end : stopped_.cycles, started_, stopped_) - start);
      line.append(R"(,"args":{"Sequence number":)").append(std::to_string(entry.number));
      line.append(entry.end != 0 ? "}}" : R"(,"finished":false}})");
      if (std::fwrite(line.data(), 1, line.size(), file) != line.size()) {
        return false;
      }
      next += room_for(entry.name_size);
    }
  }
  return true;
}

}  // namespace torch_nvtx
