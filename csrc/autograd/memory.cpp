#include "autograd/memory.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/util/SmallVector.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/profiler/orchestration/observer.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <memory_resource>
#include <string>
#include <unordered_map>
#include <utility>

#include "autograd/core.h"
#include "nvtx/fork_safe_mutex.h"
#include "wire/texts.h"

namespace torch_nvtx {
namespace {

namespace profiling = torch::profiler::impl;
using c10::ThreadLocalDebugInfo;
using wire::Memory;

std::atomic<bool> marks_memory{false};

int number_of(c10::Device device) { return device.is_cpu() ? wire::kCpu : device.index(); }
std::uint64_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

void mark(const Memory& event) {
  if (marks_memory) {
    core->mark_text(wire::Meaning::kMemory, wire::memory_text(event).c_str());
    if (constexpr std::int64_t kLarge = 16'384;
        event.kind == Memory::kChange && event.bytes >= kLarge) {
      core->note_allocation();
    }
  }
}

// The CPU's blocks, of which torch keeps no total.
class CpuBlocks {
 public:
  using Changes = c10::SmallVector<Memory, 4>;

  // Returns this change, after any that torch has not reported.
  Changes change(const void* address, std::int64_t bytes) {
    Changes changes;
    const std::scoped_lock lock(fork_safe_mutex<CpuBlocks>());
    if (bytes > 0) {
      drop_freed_earlier_blocks(changes);
    }
    drop(address, changes);
    if (bytes > 0) {
      sizes_[address] = bytes;
      changes.push_back({Memory::kChange, wire::kCpu, number_of(address), bytes, total_ += bytes});
    }
    return changes;
  }

  // Counts a block that was made before there was a listener. torch will not report its free.
  void adopt(const c10::Storage& storage) {
    const std::scoped_lock lock(fork_safe_mutex<CpuBlocks>());
    const auto bytes = static_cast<std::int64_t>(storage.nbytes());
    if (sizes_.try_emplace(storage.data(), bytes).second) {
      total_ += bytes;
      earlier_.emplace_back(storage.getWeakStorageImpl(), storage.data());
    }
  }

  [[nodiscard]] std::int64_t total() const { return total_; }

 private:
  void drop(const void* address, Changes& changes) {
    if (const auto found = sizes_.find(address); found != sizes_.end()) {
      const std::int64_t bytes = found->second;
      changes.push_back({Memory::kChange, wire::kCpu, number_of(address), -bytes, total_ -= bytes});
      sizes_.erase(found);
    }
  }

  // A weak reference keeps the storage's object, whose pointer changes as it is freed or resized.
  void drop_freed_earlier_blocks(Changes& changes) {
    for (std::size_t index = earlier_.size(); index-- > 0;) {
      const auto& [storage, address] = earlier_[index];
      if (storage._unsafe_get_target()->_mutable_data_ptr_no_checks().get() != address) {
        drop(address, changes);
        std::swap(earlier_[index], earlier_.back());
        earlier_.pop_back();
      }
    }
  }

  // From malloc, each entry would lie beside its tensor and keep that space from being reused.
  std::pmr::unsynchronized_pool_resource pool_;
  std::pmr::unordered_map<const void*, std::int64_t> sizes_{&pool_};
  std::vector<std::pair<c10::weak_intrusive_ptr<c10::StorageImpl>, const void*>> earlier_;
  std::atomic<std::int64_t> total_{0};
};

// torch takes whatever is in the slot for a profiler, so this is one that says it is disabled.
class MemoryListener final : public profiling::ProfilerStateBase {
 public:
  MemoryListener()
      : ProfilerStateBase(profiling::ProfilerConfig(profiling::ProfilerState::Disabled)) {}

  profiling::ActiveProfilerType profilerType() override {
    return profiling::ActiveProfilerType::NONE;
  }
  [[nodiscard]] bool memoryProfilingEnabled() const override { return true; }

  void reportMemoryUsage(void* address, std::int64_t bytes, std::size_t total,
                         std::size_t /*reserved*/, c10::Device device) override {
    if (!device.is_cpu()) {
      mark({Memory::kChange, number_of(device), number_of(address), bytes,
            static_cast<std::int64_t>(total)});
      return;
    }
    for (const Memory& change : cpu.change(address, bytes)) {
      mark(change);
    }
  }

  void reportOutOfMemory(std::int64_t bytes, std::size_t total, std::size_t /*reserved*/,
                         c10::Device device) override {
    mark({Memory::kOutOfMemory, number_of(device), 0, bytes,
          device.is_cpu() ? cpu.total() : static_cast<std::int64_t>(total)});
  }

  CpuBlocks cpu;
};

// One thread's slot. Only a thread itself can take a link out of its chain of debug information,
// but any thread can make the link one of a kind that torch never looks for.
class Slot {
 public:
  explicit Slot(const std::shared_ptr<MemoryListener>& listener)
      : before_(ThreadLocalDebugInfo::current()) {
    ThreadLocalDebugInfo::_push(c10::DebugInfoKind::TEST_INFO_2, listener);
    hidden_ = *ThreadLocalDebugInfo::current();
    ThreadLocalDebugInfo::_forceCurrentDebugInfo(before_);
    ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, listener);
    shown_ = *ThreadLocalDebugInfo::current();
    link_ = ThreadLocalDebugInfo::current();
  }

  // The two differ in their kind alone, so a thread that reads the link meanwhile comes to no harm.
  void hide(bool is_hidden) const {
    if (const auto link = link_.lock()) {
      *link = is_hidden ? hidden_ : shown_;
    }
  }

  void remove_if_on_this_thread() const {
    if (const auto link = link_.lock(); link && link == ThreadLocalDebugInfo::current()) {
      ThreadLocalDebugInfo::_forceCurrentDebugInfo(before_);
    }
  }

  [[nodiscard]] bool is_gone() const { return link_.expired(); }

 private:
  std::shared_ptr<ThreadLocalDebugInfo> before_;
  std::weak_ptr<ThreadLocalDebugInfo> link_;
  ThreadLocalDebugInfo shown_;
  ThreadLocalDebugInfo hidden_;
};

// Never freed: autograd's threads outlive static destructors.
struct Listening {
  std::shared_ptr<MemoryListener> listener;
  std::vector<Slot> slots;
  std::vector<Slot> left_behind;  // hidden, until their threads come by or end
};

Listening& listening() {
  static auto& instance = *new Listening;
  return instance;
}

void forget_gone(std::vector<Slot>& slots) {
  slots.erase(std::remove_if(slots.begin(), slots.end(), std::mem_fn(&Slot::is_gone)), slots.end());
}

void tidy_this_thread() {
  for (const Slot& slot : listening().left_behind) {
    slot.remove_if_on_this_thread();
  }
  forget_gone(listening().left_behind);
  forget_gone(listening().slots);
}

// A sparse tensor's memory is in other tensors. Asking for those through torch would run operators.
std::vector<at::Tensor> parts_of(const at::Tensor& tensor) {
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (const auto* sparse = dynamic_cast<const at::SparseTensorImpl*>(impl)) {
    return {sparse->indices(), sparse->values()};
  }
  if (const auto* sparse = dynamic_cast<const at::SparseCsrTensorImpl*>(impl)) {
    return {sparse->compressed_indices(), sparse->plain_indices(), sparse->values()};
  }
  return {tensor};
}

// A wrapper subclass has a storage with no memory behind it.
bool has_memory(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.storage().nbytes() > 0 &&
         tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get() != nullptr;
}

}  // namespace

void start_listening_to_memory() {
  stop_listening_to_memory();
  listening().listener = std::make_shared<MemoryListener>();
}

bool listen_to_this_thread() {
  Listening& now = listening();
  if (const auto* found = ThreadLocalDebugInfo::get(c10::DebugInfoKind::PROFILER_STATE)) {
    return found == now.listener.get();
  }
  tidy_this_thread();
  if (now.listener) {
    now.slots.emplace_back(now.listener);
  }
  return now.listener != nullptr;
}

void stop_listening_to_memory() {
  Listening& now = listening();
  hide_memory_listener(true);
  now.left_behind.insert(now.left_behind.end(), now.slots.begin(), now.slots.end());
  now.slots.clear();
  now.listener.reset();
  tidy_this_thread();
}

void hide_memory_listener(bool is_hidden) {
  for (const Slot& slot : listening().slots) {
    slot.hide(is_hidden);
  }
}

void mark_memory_events(bool is_wanted) { marks_memory = is_wanted; }

void mark_holder(int holder, const std::vector<at::Tensor>& tensors) {
  constexpr std::size_t kLongestMark = 4000;
  const auto& listener = listening().listener;
  std::map<int, std::string> texts;  // by device
  const auto add = [&](const c10::Storage& storage) {
    const Memory block{Memory::kHeld, number_of(storage.device()), number_of(storage.data()),
                       static_cast<std::int64_t>(storage.nbytes()), holder};
    std::string& text = texts[number_of(storage.device())];
    if (text.size() > kLongestMark) {
      core->mark_text(wire::Meaning::kMemory, std::exchange(text, {}).c_str());
    }
    if (text.empty()) {
      text = wire::memory_text(block);
    } else {
      wire::append_held(text, block);
    }
  };
  for (const at::Tensor& tensor : tensors) {
    for (const at::Tensor& part : parts_of(tensor)) {
      if (!listener || part.is_meta() || !has_memory(part)) {
        continue;
      }
      if (part.is_cpu()) {
        listener->cpu.adopt(part.storage());
      }
      if (holder >= 0) {
        add(part.storage());
      }
    }
  }
  for (const auto& [device, text] : texts) {
    core->mark_text(wire::Meaning::kMemory, text.c_str());
  }
}

}  // namespace torch_nvtx
