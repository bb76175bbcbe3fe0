// The engine has no hook for the start of a pass, and Python's engine is a singleton that no
// subclass can replace. But every pass goes through one of its virtual functions. So this puts a
// function of ours into that entry of the class's table, as the Itanium C++ ABI lays it out.
#include "autograd/engine_watch.h"

#include <sys/mman.h>
#include <torch/csrc/autograd/engine.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <utility>

namespace torch_nvtx {
namespace {

using torch::autograd::Engine;

constexpr auto kExecute = &Engine::execute_with_graph_task;

// The types come from the headers of the torch that this is built for.
template <typename Method>
struct Interposed;

template <typename Result, typename Task, typename Root, typename Inputs>
struct Interposed<Result (Engine::* const)(Task, Root, Inputs)> {
  using Function = Result (*)(Engine*, Task, Root, Inputs);

  static Result execute(Engine* engine, Task task, Root root, Inputs inputs) {
    const std::shared_ptr<void> kept = watcher(*task, *root);
    return original(engine, task, std::move(root), std::move(inputs));
  }

  static inline Function original = nullptr;
  static inline PassWatcher watcher = nullptr;
};

using Execution = Interposed<decltype(kExecute)>;

// An object starts with the address of its table. A pointer to a virtual function starts with the
// entry's offset in bytes, to which x86 adds one.
Execution::Function* entry_of_execute(const Engine& engine) {
  Execution::Function* table = nullptr;
  std::memcpy(static_cast<void*>(&table), static_cast<const void*>(&engine), sizeof(table));
  std::uintptr_t offset = 0;
  std::memcpy(&offset, &kExecute, sizeof(offset));
  return table + (offset / sizeof(*table));
}

// It stays so, as the linker may have put data that was writable anyway on the same page.
bool make_writable(void* address) {
  const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  char* page =
      static_cast<char*>(address) - (reinterpret_cast<std::uintptr_t>(address) % page_size);
  return mprotect(page, page_size, PROT_READ | PROT_WRITE) == 0;
}

}  // namespace

bool watch_engine(PassWatcher watcher) {
  Execution::Function* entry = entry_of_execute(Engine::get_default_engine());
  if (!make_writable(static_cast<void*>(entry))) {
    return false;
  }
  Execution::watcher = watcher;
  Execution::original = *entry;
  __atomic_store_n(entry, &Execution::execute, __ATOMIC_RELEASE);
  return true;
}

}  // namespace torch_nvtx
