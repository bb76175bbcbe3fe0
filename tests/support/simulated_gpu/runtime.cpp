// The calls of the CUDA runtime that torch needs an answer from. Only the structs come from CUDA's
// headers, so handles are plain pointers and results plain numbers here.
#include <cxxabi.h>
#include <dlfcn.h>
#include <driver_types.h>
#include <sys/mman.h>
#include <vector_types.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <string_view>

#include "machine.h"

using namespace simulation;

namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared;
  void* stream;
};

Configuration& configuration() {
  thread_local Configuration pushed{};
  return pushed;
}

int launch_stub(const void* stub, void** arguments, void* stream) {
  const std::string mangled = machine()->kernel_names[stub];
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr), &std::free);
  // torch.cuda._sleep counts cycles, of which there are two to a nanosecond.
  const bool spins = mangled.find("spin_kernel") != std::string::npos;
  const auto time =
      spins ? nanoseconds(*static_cast<std::int64_t*>(arguments[0]) / 2) : kKernelTime;
  return launch(stream, name ? name.get() : mangled, time);
}

int copy(void* target, const void* source, size_t bytes, int direction, void* stream,
         int peer = -1) {
  std::memmove(target, source, bytes);
  const int on_devices = peer < 0 ? 8 : 10;  // as CUPTI numbers them
  const int kind = direction == cudaMemcpyDeviceToDevice ? on_devices : direction;
  machine()->submit(stream,
                    {"MEMCPY", std::to_string(kind), nanoseconds(1000 + (bytes / 25)), 0, peer});
  return 0;
}

int wait_until(Clock::time_point time) {
  const Clock::time_point start = Clock::now();
  std::this_thread::sleep_until(time);
  machine()->call(Api::kSynchronize, start);
  Machine::log({"wait", std::to_string((Clock::now() - start).count())});
  return 0;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's
extern "C" {

// Kernels.

void* __cudaRegisterFatBinary(void* binary) { return binary; }
void __cudaRegisterFunction(void* /*binary*/, const void* stub, char* /*code*/, const char* name) {
  machine()->kernel_names[stub] = name;
}
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  return answer(&configuration(), Configuration{grid, block, shared, stream});
}
int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  *grid = configuration().grid;
  *block = configuration().block;
  *shared = configuration().shared;
  return answer(stream, configuration().stream);
}
int __cudaGetKernel(const void** kernel, const void* stub) { return answer(kernel, stub); }
int cudaLaunchKernel(const void* stub, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                     size_t /*shared*/, void* stream) {
  return launch_stub(stub, arguments, stream);
}
[[gnu::alias("cudaLaunchKernel")]] int __cudaLaunchKernel(const void*, dim3, dim3, void**, size_t,
                                                          void*);
int cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub, void** arguments) {
  return launch_stub(stub, arguments, config->stream);
}
int cudaFuncGetAttributes(cudaFuncAttributes* found) {
  *found = {};
  found->binaryVersion = found->ptxVersion = 90;
  found->numRegs = 32;
  return answer(&found->maxThreadsPerBlock, attribute(cudaDevAttrMaxThreadsPerBlock));
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) {
  return answer(blocks, 2);
}

// Devices.

int cudaGetDeviceCount(int* count) { return answer(count, device_count()); }
int cudaGetDevice(int* device) { return answer(device, current_device); }
int cudaSetDevice(int device) {
  machine()->contexts.insert(device);
  return answer(&current_device, device);
}
int cudaDriverGetVersion(int* version) { return answer(version, 13000); }
int cudaRuntimeGetVersion(int* version) { return answer(version, 13000); }
const char* cudaGetErrorString() { return "the simulated GPU refused this"; }
const char* cudaGetErrorName() { return "cudaErrorSimulated"; }
int cudaDeviceGetAttribute(int* value, int number) { return answer(value, attribute(number)); }
int cudaDeviceCanAccessPeer(int* can) { return answer(can, 0); }
int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return answer(least, 0) + answer(greatest, -5);
}
int cudaGetDeviceProperties(cudaDeviceProp* device) {
  *device = {};
  std::string_view("Simulated GPU").copy(device->name, sizeof(device->name));
  device->totalGlobalMem = size_t{80} << 30U;
  device->major = attribute(cudaDevAttrComputeCapabilityMajor);
  device->warpSize = attribute(cudaDevAttrWarpSize);
  device->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  device->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  device->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  device->maxBlocksPerMultiProcessor = 32;
  device->regsPerBlock = device->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerBlock);
  device->sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  device->sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  device->sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  device->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  device->memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
  for (int axis = 0; axis < 3; ++axis) {
    device->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
    device->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
  }
  return 0;
}
int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                     std::uint64_t /*flags*/, int* status) {
  void* found = dlsym(RTLD_DEFAULT, name);
  *function = found != nullptr ? found : reinterpret_cast<void*>(+[] { return 0; });
  return status != nullptr ? answer(status, 0) : 0;
}

// Memory, which is the host's.

int cudaMemGetInfo(size_t* free, size_t* total) { return answer(free, *total = size_t{80} << 30U); }
int cudaMalloc(void** address, size_t bytes) {
  *address = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  machine()->contexts.insert(current_device);
  machine()->memory[static_cast<char*>(*address)] = {bytes + 1, current_device};
  return 0;
}
int cudaFree(char* address) {
  const auto block = machine()->memory.extract(address);
  return block ? munmap(address, block.mapped().first) : 0;
}
[[gnu::alias("cudaMalloc")]] int cudaMallocAsync(void**, size_t);
[[gnu::alias("cudaFree")]] int cudaFreeAsync(char*);
int cudaHostAlloc(void** address, size_t bytes) {
  return answer(address, std::calloc(bytes + 1, 1));
}
int cudaFreeHost(void* address) {
  std::free(address);
  return 0;
}
int cudaPointerGetAttributes(cudaPointerAttributes* found, const char* address) {
  *found = {};
  const auto access = machine();
  for (const auto& [start, block] : access->memory) {
    if (start <= address && address < start + block.first) {
      found->type = cudaMemoryTypeDevice;
      found->device = block.second;
    }
  }
  return 0;
}
int cudaMemcpyAsync(void* target, const void* source, size_t bytes, int direction, void* stream) {
  return copy(target, source, bytes, direction, stream);
}
int cudaMemcpy(void* target, const void* source, size_t bytes, int direction) {
  return copy(target, source, bytes, direction, nullptr);
}
int cudaMemcpyPeerAsync(void* target, int to, const void* source, int /*from*/, size_t bytes,
                        void* stream) {
  return copy(target, source, bytes, cudaMemcpyDeviceToDevice, stream, to);
}
int cudaMemsetAsync(void* target, int value, size_t bytes, void* stream) {
  std::memset(target, value, bytes);
  machine()->submit(stream, {"MEMSET", "0", nanoseconds(1000)});
  return 0;
}

// Streams and events.

int cudaStreamCreate(Stream** stream) { return answer(stream, machine()->make_stream()); }
[[gnu::alias("cudaStreamCreate")]] int cudaStreamCreateWithFlags(Stream**);
[[gnu::alias("cudaStreamCreate")]] int cudaStreamCreateWithPriority(Stream**);
int cudaEventCreate(Event** event) {
  static std::atomic<std::uint32_t> last{0};
  return answer(event, new Event{{}, nullptr, ++last});
}
[[gnu::alias("cudaEventCreate")]] int cudaEventCreateWithFlags(Event**);
int cudaEventRecord(Event* event, void* handle) {
  const Stream stream = machine()->stream(handle);
  trace_event(event->id, machine()->call(Api::kEventRecord), {stream.device, stream.id});
  return answer(event, Event{stream.free_at, stream.capture, event->id});
}
[[gnu::alias("cudaEventRecord")]] int cudaEventRecordWithFlags(Event*, void*);
int cudaEventElapsedTime(float* milliseconds) { return answer(milliseconds, 5.0F); }
int cudaEventSynchronize(const Event* event) { return wait_until(event->ready_at); }
int cudaStreamWaitEvent(void* handle, const Event* event) {
  const auto access = machine();
  Stream& stream = access->stream(handle);
  stream.free_at = std::max(stream.free_at, event->ready_at);
  trace_stream_wait(event->id, access->call(Api::kStreamWait), {stream.device, stream.id});
  return access->is_capturing(event->capture) ? answer(&stream.capture, event->capture) : 0;
}
int cudaStreamSynchronize(void* handle) {
  const Stream stream = machine()->stream(handle);
  return stream.capture != nullptr ? cudaErrorStreamCaptureUnsupported : wait_until(stream.free_at);
}
int cudaDeviceSynchronize() {
  const Clock::time_point free_at = machine()->device_free_at();
  const bool is_capturing = machine()->is_capturing_on_device();
  return is_capturing ? cudaErrorStreamCaptureUnsupported : wait_until(free_at);
}

// Graphs.

int cudaStreamBeginCapture(Stream* stream) { return answer(&stream->capture, new Graph); }
int cudaStreamEndCapture(void* handle, Graph** graph) {
  return answer(graph, machine()->end_capture(handle));
}
int cudaStreamIsCapturing(void* handle, int* status) {
  return answer(status, machine()->stream(handle).capture != nullptr ? 1 : 0);
}
int cudaStreamGetCaptureInfo(void* handle, int* status, Graph** id, Graph** graph,
                             void** /*dependencies*/, void** /*edges*/, size_t* count) {
  for (Graph** target : {id, graph}) {  // a graph's address serves as its id
    if (target != nullptr) {
      *target = machine()->stream(handle).capture;
    }
  }
  return cudaStreamIsCapturing(handle, status) + (count != nullptr ? answer(count, 0) : 0);
}
int cudaGraphGetNodes(const Graph* graph, void* /*nodes*/, size_t* count) {
  return answer(count, graph->size());
}
int cudaGraphInstantiateWithFlags(Graph** executable, const Graph* graph) {
  return answer(executable, machine()->instantiate(*graph));
}
int cudaGraphLaunch(const Graph* executable, void* stream) {
  machine()->replay(*executable, stream);
  return 0;
}
}
// NOLINTEND(bugprone-reserved-identifier)
