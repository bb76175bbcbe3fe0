#include "sampler/activity.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <string>
#include <string_view>

namespace torch_nvtx {
namespace {

std::int64_t time_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (std::int64_t{time.tv_sec} * 1'000'000'000) + time.tv_nsec;
}

// As pthread_getcpuclockid makes it, which must not be asked about a thread that has ended.
clockid_t cpu_clock_of(std::int32_t thread) {
  return static_cast<clockid_t>(~static_cast<std::uint32_t>(thread) << 3U | 6U);
}

// The file is not kept open, since a program may close descriptors that are not its own.
bool is_ready_to_run(std::int32_t thread) {
  const std::string path = "/proc/self/task/" + std::to_string(thread) + "/stat";
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);  // NOLINT(*-vararg)
  if (file < 0) {
    return false;
  }
  std::array<char, 64> start{};  // "id (name) state ..."
  const auto size = std::max<ssize_t>(read(file, start.data(), start.size()), 0);
  close(file);
  const std::string_view text(start.data(), static_cast<std::size_t>(size));
  const std::size_t name_end = text.rfind(')');
  return name_end != std::string_view::npos && text.substr(name_end, 3) == ") R";
}

}  // namespace

std::int64_t monotonic_time() { return time_on(CLOCK_MONOTONIC); }

Activities::Activity Activities::of(std::int32_t thread, std::int64_t now) {
  constexpr std::size_t kMostThreads = 1024;
  if (last_.size() > kMostThreads) {
    last_.clear();
  }
  Last& last = last_[thread];
  const std::int64_t used = time_on(cpu_clock_of(thread));
  const std::int64_t unused = (now - last.time) - (used - last.used);
  const bool has_run = 4 * unused < now - last.time;
  const bool is_ready = has_run || is_ready_to_run(thread);
  const std::int64_t starved = !has_run && is_ready && last.is_ready ? unused : 0;
  last = {now, used, is_ready};
  return {is_ready, starved};
}

}  // namespace torch_nvtx
