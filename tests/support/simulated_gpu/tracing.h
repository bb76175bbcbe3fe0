// What the simulated GPU tells its CUPTI of.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace simulation {

using Clock = std::chrono::steady_clock;

struct Work {
  const char* table;  // of nsys's export, such as KERNEL
  std::string name;   // of a copy, the number of its direction
  std::chrono::nanoseconds time;
  std::int64_t node = 0;  // in a graph
  int peer = -1;          // the device that a copy between two goes to
};

enum class Api : std::uint8_t {
  kLaunch,
  kCopy,
  kGraphLaunch,
  kSynchronize,
  kEventRecord,
  kStreamWait
};

struct Place {
  int device;
  int stream;
};

void trace_call(Api api, std::int64_t correlation, Clock::time_point start);
void trace_work(const Work& work, std::int64_t correlation, Place place, Clock::time_point start);
void trace_event(std::uint32_t event, std::int64_t correlation, Place place);
void trace_stream_wait(std::uint32_t event, std::int64_t correlation, Place place);

}  // namespace simulation
