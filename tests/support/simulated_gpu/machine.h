// The state of the simulated GPUs: streams with queues of work, and graphs that are being captured.
//
// Work computes nothing. It only takes time. For nsys it leaves an NVTX mark that says when it
// would run, and for torch.profiler a record in the simulated CUPTI.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tracing.h"

namespace simulation {

using std::chrono::nanoseconds;

inline constexpr nanoseconds kKernelTime{2'000};
inline constexpr nanoseconds kProductTime{10'000};
inline constexpr nanoseconds kCollectiveTime{100'000};

using Graph = std::vector<Work>;

struct Stream {
  int device = 0;
  int id = 0;
  Clock::time_point free_at;
  Graph* capture = nullptr;
};

struct Event {
  Clock::time_point ready_at;
  Graph* capture = nullptr;
  std::uint32_t id = 0;
};

inline thread_local int current_device = 0;

// Enough of a Hopper GPU for torch and Triton, by the numbers of CUdevice_attribute.
inline int attribute(int number) {
  static const std::map<int, int> values{
      {1, 1024},     {2, 1024},  {3, 1024},     {4, 64},     {5, INT32_MAX},
      {6, 65535},    {7, 65535}, {8, 49152},    {10, 32},    {12, 65536},
      {13, 1980000}, {16, 132},  {36, 2619000}, {37, 5120},  {38, 52428800},
      {39, 2048},    {75, 9},    {81, 233472},  {82, 65536}, {97, 232448}};
  const auto found = values.find(number);
  return found != values.end() ? found->second : 0;
}

inline int device_count() {
  const char* text = std::getenv("SIMULATED_GPUS");  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::stoi(text) : 1;
}

class Machine {
 public:
  // Holds the machine's lock until the end of the statement.
  class Access {
   public:
    Machine* operator->() const { return &machine_; }

   private:
    static Machine& instance() {
      static auto* const machine = new Machine;  // torch frees its memory after static destructors
      return *machine;
    }
    Machine& machine_ = instance();
    std::scoped_lock<std::recursive_mutex> lock_{machine_.mutex_};
  };

  std::set<int> contexts;                                // the devices that have been used
  std::map<const void*, std::string> kernel_names;       // by the host's stub
  std::map<const char*, std::pair<size_t, int>> memory;  // size and device, by address

  Stream* make_stream() {
    contexts.insert(current_device);
    return &streams_.emplace_back(Stream{current_device, static_cast<int>(streams_.size()), {}});
  }

  // CUDA's first three handles all mean the device's default stream.
  Stream& stream(void* handle) {
    if (reinterpret_cast<std::uintptr_t>(handle) > 2) {
      return *static_cast<Stream*>(handle);
    }
    Stream*& standard = default_streams_[current_device];
    standard = standard != nullptr ? standard : make_stream();
    return *standard;
  }

  void submit(void* handle, Work work) {
    Stream& queue = stream(handle);
    if (queue.capture == nullptr) {
      run(queue, work, call(work.table == std::string("KERNEL") ? Api::kLaunch : Api::kCopy));
      return;
    }
    work.node = ++last_node_;
    log({"node", std::to_string(work.node), "0"});
    queue.capture->push_back(std::move(work));
  }

  // A call of the runtime that ends now. Returns its correlation id.
  std::int64_t call(Api api, Clock::time_point start = Clock::now()) {
    trace_call(api, ++last_launch_, start);
    return last_launch_;
  }

  // An executable graph's nodes are copies, which name their originals.
  Graph* instantiate(const Graph& graph) {
    auto* copy = new Graph(graph);
    for (Work& work : *copy) {
      log({"node", std::to_string(last_node_ + 1), std::to_string(work.node)});
      work.node = ++last_node_;
    }
    return copy;
  }

  void replay(const Graph& graph, void* handle) {
    const std::int64_t launch = call(Api::kGraphLaunch);
    for (const Work& work : graph) {
      run(stream(handle), work, launch);
    }
  }

  [[nodiscard]] bool is_capturing(const Graph* graph) const {
    return graph != nullptr && std::any_of(streams_.begin(), streams_.end(),
                                           [graph](const Stream& s) { return s.capture == graph; });
  }

  [[nodiscard]] bool is_capturing_on_device() const {
    return std::any_of(streams_.begin(), streams_.end(), [](const Stream& s) {
      return s.capture != nullptr && s.device == current_device;
    });
  }

  Graph* end_capture(void* handle) {
    Graph* graph = stream(handle).capture;
    for (Stream& each : streams_) {
      each.capture = each.capture == graph ? nullptr : each.capture;
    }
    return graph;
  }

  [[nodiscard]] Clock::time_point device_free_at() const {
    Clock::time_point latest;
    for (const Stream& each : streams_) {
      latest = each.device == current_device ? std::max(latest, each.free_at) : latest;
    }
    return latest;
  }

  static void log(const std::vector<std::string>& fields) {
    static auto* const domain = nvtxDomainCreateA("simulated GPU");
    std::string text;
    for (const std::string& field : fields) {
      text += (text.empty() ? "" : "\t") + field;
    }
    nvtxEventAttributes_t mark{};
    mark.version = NVTX_VERSION;
    mark.size = sizeof(mark);
    mark.messageType = NVTX_MESSAGE_TYPE_ASCII;
    mark.message.ascii = text.c_str();
    nvtxDomainMarkEx(domain, &mark);
  }

 private:
  static void run(Stream& queue, const Work& work, std::int64_t launch) {
    const Clock::time_point now = Clock::now();
    const Clock::time_point start = std::max(queue.free_at, now + nanoseconds(5'000));
    queue.free_at = start + work.time;
    trace_work(work, launch, {queue.device, queue.id}, start);
    log({"work", work.table, std::to_string(launch), std::to_string(queue.device),
         std::to_string(queue.id), std::to_string(work.node), std::to_string((start - now).count()),
         std::to_string(work.time.count()), work.name});
  }

  std::recursive_mutex mutex_;
  std::deque<Stream> streams_;
  std::map<int, Stream*> default_streams_;
  std::int64_t last_launch_ = 0;
  std::int64_t last_node_ = 0;
};

inline Machine::Access machine() { return {}; }

// Returns 0, which is success in every one of these libraries.
inline int launch(void* stream, std::string name, nanoseconds time = kKernelTime) {
  machine()->submit(stream, {"KERNEL", std::move(name), time});
  return 0;
}

// For a call that answers through a pointer.
template <typename Target, typename Value>
int answer(Target* target, Value value) {
  *target = value;
  return 0;
}

}  // namespace simulation
