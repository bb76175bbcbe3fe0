// Asks the kernel whether a thread runs, sleeps, or is ready and has no core.
#pragma once

#include <cstdint>
#include <unordered_map>

namespace torch_nvtx {

// Nanoseconds on a clock that all processes of the machine share.
std::int64_t monotonic_time();

class Activities {
 public:
  struct Activity {
    bool is_ready;         // to run, or running
    std::int64_t starved;  // since it was last asked for
  };

  Activity of(std::int32_t thread, std::int64_t now);

 private:
  struct Last {
    std::int64_t time = 0;
    std::int64_t used = 0;
    bool is_ready = false;
  };

  std::unordered_map<std::int32_t, Last> last_;
};

}  // namespace torch_nvtx
