#include "nvtx/annotation_log.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <string>

#include "nvtx/fork_safe_mutex.h"
#include "nvtx/range_stack.h"
#include "wire/annotation.h"

namespace torch_nvtx {
namespace {

std::size_t room_for(std::size_t message_size) {
  constexpr std::size_t kAlignment = alignof(AnnotationLog::Entry);
  return sizeof(AnnotationLog::Entry) + ((message_size + kAlignment - 1) / kAlignment * kAlignment);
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

AnnotationLog::Entry* AnnotationLog::begin(const char* domain, std::string_view message,
                                           std::int64_t number) {
  void* memory = take(room_for(message.size()));
  if (memory == nullptr) {
    return nullptr;
  }
  message.copy(static_cast<char*>(memory) + sizeof(Entry), message.size());
  return new (memory) Entry{cycles(),
                            0,
                            number,
                            domain,
                            this_thread_id().number,
                            static_cast<std::uint32_t>(message.size())};
}

bool AnnotationLog::write(std::FILE* file, std::int64_t base) const {
  const std::string place = R"(","pid":)" + std::to_string(getpid()) + R"(,"tid":)";
  std::string line;
  std::string name;
  for (const Block& block : blocks_) {
    for (const char* next = block.memory; next < block.memory + block.used;) {
      const Entry& entry = *reinterpret_cast<const Entry*>(next);
      const std::int64_t start = to_unix_time(entry.start, started_, stopped_);
      line.assign(",\n").append(R"({"ph":"X","cat":"user_annotation","name":")");
      wire::annotation::write_name(name, entry.domain, {next + sizeof(Entry), entry.message_size});
      line.append(name).append(place);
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
      next += room_for(entry.message_size);
    }
  }
  return true;
}

}  // namespace torch_nvtx
