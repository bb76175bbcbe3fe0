// The CUDA driver, as Triton uses it, and cuBLAS and NCCL. Parameters after the last that is needed
// are left out, which the C calling convention allows.
#include <array>
#include <cstring>

#include "machine.h"

using namespace simulation;

namespace {

using Unused = std::uintptr_t;

struct LaunchConfiguration {
  std::array<unsigned, 7> sizes;
  void* stream;
};

thread_local void* blas_stream = nullptr;

// Every rank is taken to hold the same data.
struct Communicator {
  int size;
  int rank;
};

struct UniqueId {
  std::array<char, 128> bytes;
};

int collective(const std::string& name, void* stream) {
  return launch(stream, "ncclDevKernel_" + name + "_RING_LL", kCollectiveTime);
}

}  // namespace

extern "C" {

int cuDriverGetVersion(int* version) { return answer(version, 13000); }
int cuDeviceGetCount(int* count) { return answer(count, device_count()); }
int cuDeviceGet(int* device, int index) { return answer(device, index); }
int cuDeviceGetAttribute(int* value, int number) { return answer(value, attribute(number)); }
int cuGetErrorString(int /*error*/, const char** text) { return answer(text, "simulated error"); }
int cuCtxGetDevice(int* device) { return answer(device, current_device); }
int cuCtxGetCurrent(Unused* context) {
  return answer(context, machine()->contexts.count(current_device) * (current_device + 1));
}
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  return answer(flags, 0U) + answer(is_active, static_cast<int>(machine()->contexts.count(device)));
}
int cuDevicePrimaryCtxRetain(Unused* context, int device) {
  machine()->contexts.insert(device);
  return answer(context, device + 1);
}
int cuModuleLoad(Unused* module) { return answer(module, 1); }
int cuModuleLoadData(Unused* module) { return answer(module, 1); }
int cuModuleGetFunction(std::string** function, Unused /*module*/, const char* name) {
  return answer(function, new std::string(name));
}
int cuFuncGetAttribute(int* value, int number) {
  constexpr std::array<int, 5> kThreadsToRegisters{1024, 0, 0, 0, 32};
  return answer(value, number < 5 ? kThreadsToRegisters.at(number) : 0);
}
int cuPointerGetAttribute(void** device_address, int /*attribute*/, void* address) {
  return answer(device_address, address);
}
int cuPointerGetAttributes(unsigned count, const int* wanted, void** answers, void* address) {
  constexpr int kMemoryType = 2;  // also the answer that means device memory
  constexpr int kDeviceAddress = 3;
  for (unsigned index = 0; index < count; ++index) {
    if (wanted[index] == kDeviceAddress) {
      *static_cast<void**>(answers[index]) = address;
    } else {
      *static_cast<int*>(answers[index]) = wanted[index] == kMemoryType ? kMemoryType : 0;
    }
  }
  return 0;
}
int cuLaunchKernel(const std::string* function, Unused, Unused, Unused, Unused, Unused, Unused,
                   Unused, void* stream) {
  return launch(stream, *function);
}
int cuLaunchKernelEx(const LaunchConfiguration* configuration, const std::string* function) {
  return launch(configuration->stream, *function);
}

int cublasCreate_v2(char** handle) { return answer(handle, new char); }
[[gnu::alias("cublasCreate_v2")]] int cublasLtCreate(char**);
int cublasSetStream_v2(Unused /*handle*/, void* stream) { return answer(&blas_stream, stream); }
int cublasGemmEx() { return launch(blas_stream, "gemm", kProductTime); }
[[gnu::alias("cublasGemmEx")]] int cublasSgemm_v2();
[[gnu::alias("cublasGemmEx")]] int cublasSgemmEx();
[[gnu::alias("cublasGemmEx")]] int cublasSgemv_v2();
[[gnu::alias("cublasGemmEx")]] int cublasSgemmStridedBatched();
[[gnu::alias("cublasGemmEx")]] int cublasGemmStridedBatchedEx();
int cublasLtMatmulAlgoGetHeuristic(Unused, Unused, Unused, Unused, Unused, Unused, Unused, Unused,
                                   Unused, int* algorithms) {
  return answer(algorithms, 1);
}
int cublasLtMatmul(Unused, Unused, Unused, Unused, Unused, Unused, Unused, Unused, Unused, Unused,
                   Unused, Unused, Unused, Unused, Unused, void* stream) {
  return launch(stream, "gemm", kProductTime);
}

int ncclCommInitRank(Communicator** made, int size, UniqueId /*id*/, int rank) {
  return answer(made, new Communicator{size, rank});
}
[[gnu::alias("ncclCommInitRank")]] int ncclCommInitRankConfig(Communicator**, int, UniqueId, int);
int ncclCommInitAll(Communicator** made, int size) {
  for (int rank = 0; rank < size; ++rank) {
    made[rank] = new Communicator{size, rank};
  }
  return 0;
}
int ncclCommSplit(const Communicator* whole, int /*color*/, int /*key*/, Communicator** part) {
  return answer(part, new Communicator(*whole));
}
int ncclCommCount(const Communicator* group, int* size) { return answer(size, group->size); }
int ncclCommUserRank(const Communicator* group, int* rank) { return answer(rank, group->rank); }
int ncclCommGetAsyncError(Unused /*group*/, int* error) { return answer(error, 0); }
int ncclBcast(Unused, Unused, Unused, Unused, Unused, void* stream) {
  return collective("Broadcast", stream);
}
int ncclBroadcast(Unused, Unused, Unused, Unused, Unused, Unused, void* stream) {
  return collective("Broadcast", stream);
}
int ncclAllReduce(Unused, Unused, Unused, Unused, Unused, Unused, void* stream) {
  return collective("AllReduce", stream);
}
int ncclReduceScatter(Unused, Unused, Unused, Unused, Unused, Unused, void* stream) {
  return collective("ReduceScatter", stream);
}
int ncclReduce(Unused, Unused, Unused, Unused, Unused, Unused, Unused, void* stream) {
  return collective("Reduce", stream);
}
// DDP compares what the ranks have gathered, so this one does move its data.
int ncclAllGather(const char* own, char* all, size_t count, int type, const Communicator* group,
                  void* stream) {
  constexpr std::array<size_t, 10> kBytesByType{1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  const size_t bytes = count * kBytesByType.at(type);
  for (int rank = 0; rank < group->size; ++rank) {
    std::memmove(all + (rank * bytes), own, bytes);
  }
  return collective("AllGather", stream);
}
}
