// The engine runs a node, its hooks and the summing of its outputs in one exported function. So
// libtorch itself calls that through an entry of the dynamic linker's, as if another library might
// supply it. This puts a function of ours into that entry.
#include "autograd/engine_watch.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <torch/csrc/autograd/engine.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "autograd/node_events.h"
#include "autograd/passes.h"

namespace torch_nvtx {
namespace {

using torch::autograd::Engine;

constexpr auto kEvaluate = &Engine::evaluate_function;

// The types come from the headers of the torch that this is built for.
template <typename Method>
struct Interposed;

template <typename Task, typename... Rest>
struct Interposed<void (Engine::* const)(Task, Node*, Rest...)> {
  [[gnu::hot]] static void evaluate(Engine* engine, Task task, Node* node, Rest... rest) {
    std::optional<NodeHold> hold;
    // Only distributed autograd sets this. No thread of its is sure to run another node.
    if (!task->exit_on_error_) {
      note_that_engine_is_watched();
      hold.emplace(*node, static_cast<int>(task->id_));
    }
    (engine->*kEvaluate)(task, node, std::forward<Rest>(rest)...);
  }
};

template <typename T>
T* at_address(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Zero if the library has none.
std::uintptr_t dynamic_value(const link_map& library, Elf64_Sxword tag) {
  const Elf64_Dyn* entry = library.l_ld;
  while (entry->d_tag != tag && entry->d_tag != DT_NULL) {
    ++entry;
  }
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// On some systems the loader leaves these relative to the library.
template <typename T>
const T* dynamic_table(const link_map& library, Elf64_Sxword tag) {
  const std::uintptr_t value = dynamic_value(library, tag);
  return at_address<T>(value < library.l_addr ? library.l_addr + value : value);
}

// Where the function's own library keeps its address. Zero if it needs none.
std::uintptr_t entry_of(std::uintptr_t function) {
  Dl_info symbol{};
  void* found = nullptr;
  if (dladdr1(at_address<void>(function), &symbol, &found, RTLD_DL_LINKMAP) == 0) {
    return 0;
  }
  const auto& library = *static_cast<const link_map*>(found);
  const auto* symbols = dynamic_table<Elf64_Sym>(library, DT_SYMTAB);
  // It is in the second table if the library was compiled with -fno-plt.
  for (const auto& [table, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    const auto* entries = dynamic_table<Elf64_Rela>(library, table);
    const std::size_t count = dynamic_value(library, size) / sizeof(Elf64_Rela);
    for (std::size_t at = 0; at < count; ++at) {
      if (library.l_addr + symbols[ELF64_R_SYM(entries[at].r_info)].st_value == function) {
        return library.l_addr + entries[at].r_offset;
      }
    }
  }
  return 0;
}

// In PyTorch's own builds it is so already.
bool make_writable(std::uintptr_t address) {
  const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  void* page = at_address<void>(address - (address % page_size));
  return mprotect(page, page_size, PROT_READ | PROT_WRITE) == 0;
}

}  // namespace

void watch_engine() {
  std::uintptr_t function = 0;  // a pointer to a member function starts with its address
  std::memcpy(&function, &kEvaluate, sizeof(function));
  if (const std::uintptr_t entry = entry_of(function); entry != 0 && make_writable(entry)) {
    auto* ours = &Interposed<decltype(kEvaluate)>::evaluate;
    __atomic_store_n(at_address<decltype(ours)>(entry), ours, __ATOMIC_RELEASE);
  }
}

}  // namespace torch_nvtx
