// The part of CUPTI's activity interface that torch.profiler needs, with the habits that matter to
// us:
// - A thread goes by pthread_self() unless the client asks for the system's ids.
// - Each thread needs a buffer of its own, and loses its records if the client refuses one.
// - Work that has not ended by the last flush has no times.
#include "tracing.h"

#include <cupti_activity.h>
#include <cupti_runtime_cbid.h>
#include <cupti_version.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

namespace simulation {
namespace {

// In the order of Api.
constexpr std::array<std::pair<CUpti_CallbackId, const char*>, 6> kCalls{{
    {CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, "cudaLaunchKernel_v7000"},
    {CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020, "cudaMemcpyAsync_v3020"},
    {CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000, "cudaGraphLaunch_v10000"},
    {CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020, "cudaStreamSynchronize_v3020"},
    {CUPTI_RUNTIME_TRACE_CBID_cudaEventRecord_v3020, "cudaEventRecord_v3020"},
    {CUPTI_RUNTIME_TRACE_CBID_cudaStreamWaitEvent_v3020, "cudaStreamWaitEvent_v3020"},
}};

// Every record takes this much room, so that the next is easy to find.
constexpr std::size_t kRecordSize = 256;

using ToClientTime = std::function<std::uint64_t(Clock::time_point)>;
using Record = std::function<void(std::uint8_t* place, const ToClientTime&)>;

struct Buffer {
  std::uint8_t* memory = nullptr;
  std::size_t size = 0;
  std::vector<Record> records;
};

struct Reading {
  Clock::time_point ours;
  std::uint64_t clients;
};

struct Tracer {
  std::recursive_mutex mutex;
  std::set<CUpti_ActivityKind> enabled;
  CUpti_ActivityThreadIdType thread_ids = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  CUpti_TimestampCallbackFunc clock = []() -> std::uint64_t {
    return std::chrono::system_clock::now().time_since_epoch().count();
  };
  Reading began{};
  std::map<pthread_t, std::vector<Buffer>> buffers;
  std::set<std::string> names;  // which records point at
};

Tracer& tracer() {
  static auto* const instance = new Tracer;
  return *instance;
}

// Again if the thread was interrupted between the two clocks.
Reading read_clocks() {
  for (std::chrono::nanoseconds allowed(200);; ++allowed) {
    const Clock::time_point before = Clock::now();
    const std::uint64_t clients = tracer().clock();
    if (const auto taken = Clock::now() - before; taken < allowed) {
      return {before + taken / 2, clients};
    }
  }
}

// `set_times` gets the record and the conversion, when the buffer is handed over.
template <typename Activity, typename SetTimes>
void add(CUpti_ActivityKind needed, const Activity& activity, SetTimes set_times) {
  static_assert(sizeof(Activity) <= kRecordSize);
  Tracer& all = tracer();
  const std::scoped_lock lock(all.mutex);
  if (all.enabled.count(needed) == 0) {
    return;
  }
  auto& own = all.buffers[pthread_self()];
  if (own.empty() || (own.back().records.size() + 1) * kRecordSize > own.back().size) {
    Buffer buffer;
    std::size_t most_records = 0;
    all.request(&buffer.memory, &buffer.size, &most_records);
    if (buffer.memory == nullptr) {
      return;
    }
    own.push_back(std::move(buffer));
  }
  own.back().records.emplace_back([=](std::uint8_t* place, const ToClientTime& convert) {
    Activity copy = activity;
    set_times(copy, convert);
    std::memcpy(place, &copy, sizeof(copy));
  });
}

template <typename Activity>
void add_span(CUpti_ActivityKind needed, const Activity& activity, Clock::time_point start,
              Clock::time_point end) {
  add(needed, activity, [=](Activity& record, const ToClientTime& convert) {
    const bool has_ended = end <= Clock::now();
    record.start = has_ended ? convert(start) : 0;
    record.end = has_ended ? convert(end) : 0;
  });
}

template <typename Activity>
Activity on_stream(CUpti_ActivityKind kind, std::int64_t correlation, Place place) {
  Activity activity{};
  activity.kind = kind;
  activity.correlationId = correlation;
  activity.contextId = place.device + 1;
  activity.streamId = place.stream;
  return activity;
}

}  // namespace

void trace_call(Api api, std::int64_t correlation, Clock::time_point start) {
  CUpti_ActivityAPI call{};
  call.kind = CUPTI_ACTIVITY_KIND_RUNTIME;
  call.cbid = kCalls.at(static_cast<std::size_t>(api)).first;
  call.correlationId = correlation;
  call.processId = getpid();
  const bool by_system = tracer().thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
  call.threadId = by_system ? gettid() : static_cast<std::uint32_t>(pthread_self());
  add_span(call.kind, call, start, Clock::now());
}

void trace_work(const Work& work, std::int64_t correlation, Place place, Clock::time_point start) {
  const auto finish = [&](CUpti_ActivityKind needed, auto activity) {
    activity.deviceId = place.device;
    add_span(needed, activity, start, start + work.time);
  };
  const std::string table = work.table;
  if (table == "KERNEL") {
    constexpr auto kKind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    auto kernel = on_stream<CUpti_ActivityKernel10>(kKind, correlation, place);
    kernel.gridX = kernel.gridY = kernel.gridZ = kernel.blockX = kernel.blockY = kernel.blockZ = 1;
    const std::scoped_lock lock(tracer().mutex);
    kernel.name = tracer().names.insert(work.name).first->c_str();
    finish(kKind, kernel);
  } else if (table == "MEMSET") {
    constexpr auto kKind = CUPTI_ACTIVITY_KIND_MEMSET;
    finish(kKind, on_stream<CUpti_ActivityMemset4>(kKind, correlation, place));
  } else if (work.peer < 0) {
    auto copy = on_stream<CUpti_ActivityMemcpy6>(CUPTI_ACTIVITY_KIND_MEMCPY, correlation, place);
    copy.copyKind = std::stoi(work.name);
    finish(CUPTI_ACTIVITY_KIND_MEMCPY, copy);
  } else {
    auto copy =
        on_stream<CUpti_ActivityMemcpyPtoP4>(CUPTI_ACTIVITY_KIND_MEMCPY2, correlation, place);
    copy.copyKind = std::stoi(work.name);
    copy.srcDeviceId = place.device;
    copy.srcContextId = copy.contextId;
    copy.dstDeviceId = work.peer;
    copy.dstContextId = work.peer + 1;
    finish(CUPTI_ACTIVITY_KIND_MEMCPY, copy);
  }
}

void trace_event(std::uint32_t event, std::int64_t correlation, Place place) {
  constexpr auto kKind = CUPTI_ACTIVITY_KIND_CUDA_EVENT;
  auto record = on_stream<CUpti_ActivityCudaEvent2>(kKind, correlation, place);
  record.eventId = event;
  record.deviceId = place.device;
  add(kKind, record, [](auto& /*record*/, const ToClientTime& /*convert*/) {});
}

void trace_stream_wait(std::uint32_t event, std::int64_t correlation, Place place) {
  constexpr auto kKind = CUPTI_ACTIVITY_KIND_SYNCHRONIZATION;
  auto wait = on_stream<CUpti_ActivitySynchronization2>(kKind, correlation, place);
  wait.type = CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT;
  wait.cudaEventId = event;
  const Clock::time_point now = Clock::now();
  add_span(kKind, wait, now, now);
}

}  // namespace simulation

using simulation::tracer;

namespace {

template <typename Change>
CUptiResult locked(Change change) {
  const std::scoped_lock lock(tracer().mutex);
  change(tracer());
  return CUPTI_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

CUptiResult cuptiGetVersion(std::uint32_t* version) {
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain /*domain*/, std::uint32_t id,
                                 const char** name) {
  for (const auto& [known, text] : simulation::kCalls) {
    if (known == id) {
      *name = text;
      return CUPTI_SUCCESS;
    }
  }
  return CUPTI_ERROR_INVALID_PARAMETER;
}
CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType* type) {
  return locked([type](auto& all) { *type = all.thread_ids; });
}
CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  return locked([type](auto& all) { all.thread_ids = type; });
}
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  return locked([clock](auto& all) { all.clock = clock; });
}
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  return locked([=](auto& all) {
    all.request = request;
    all.complete = complete;
  });
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  return locked([kind](auto& all) {
    all.enabled.insert(kind);
    all.began = simulation::read_clocks();
  });
}
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  return locked([kind](auto& all) { all.enabled.erase(kind); });
}

CUptiResult cuptiActivityFlushAll(std::uint32_t /*flags*/) {
  return locked([](auto& all) {
    const simulation::Reading first = all.began;
    const simulation::Reading last = simulation::read_clocks();
    const double rate = static_cast<double>(last.clients - first.clients) /
                        static_cast<double>((last.ours - first.ours).count());
    const auto convert = [=](simulation::Clock::time_point time) {
      const double ticks = rate * static_cast<double>((time - first.ours).count());
      return first.clients + static_cast<std::int64_t>(ticks);
    };
    for (const auto& [thread, buffers] : std::exchange(all.buffers, {})) {
      for (const simulation::Buffer& buffer : buffers) {
        std::size_t used = 0;
        for (const simulation::Record& write : buffer.records) {
          write(buffer.memory + used, convert);
          used += simulation::kRecordSize;
        }
        all.complete(nullptr, 0, buffer.memory, buffer.size, used);
      }
    }
  });
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t used,
                                       CUpti_Activity** record) {
  std::uint8_t* next = *record != nullptr
                           ? reinterpret_cast<std::uint8_t*>(*record) + simulation::kRecordSize
                           : buffer;
  if (next >= buffer + used) {
    return CUPTI_ERROR_MAX_LIMIT_REACHED;
  }
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
