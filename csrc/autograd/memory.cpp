#include "autograd/memory.h"

#include <c10/util/ThreadLocalDebugInfo.h>
#include <torch/csrc/profiler/orchestration/observer.h>

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "autograd/call.h"
#include "nvtx/fork_safe_mutex.h"

namespace torch_nvtx {
namespace {

namespace profiling = torch::profiler::impl;

constexpr int kGradients = 1;

std::atomic<bool> marks_memory{false};

int number_of(c10::Device device) { return device.is_cpu() ? -1 : device.index(); }

template <typename... Numbers>
void append_numbers(std::string& text, Numbers... numbers) {
  (text.append(text.empty() ? "" : " ").append(std::to_string(numbers)), ...);
}

void mark_change(int device, const void* address, std::int64_t bytes, std::int64_t total) {
  if (marks_memory) {
    std::string text;
    append_numbers(text, device, reinterpret_cast<std::uintptr_t>(address), bytes, total);
    core->mark_memory(text.c_str());
  }
}

// The CPU's blocks. torch reports no free of one that was made before it had a listener.
class CpuBlocks {
 public:
  void change(const void* address, std::int64_t bytes) {
    const std::scoped_lock lock(fork_safe_mutex<CpuBlocks>());
    if (bytes > 0) {
      drop_dead_gradients();
    }
    drop(address);
    if (bytes > 0) {
      sizes_[address] = bytes;
      mark_change(-1, address, bytes, total_ += bytes);
    }
  }

  // Counts a block from before. Of those, gradients are the ones that are freed as a matter of
  // course.
  void adopt(const c10::Storage& storage, const void* address, bool is_gradient) {
    const std::scoped_lock lock(fork_safe_mutex<CpuBlocks>());
    const auto bytes = static_cast<std::int64_t>(storage.nbytes());
    if (sizes_.try_emplace(address, bytes).second) {
      total_ += bytes;
      if (is_gradient) {
        earlier_gradients_.emplace_back(storage.getWeakStorageImpl(), address);
      }
    }
  }

  [[nodiscard]] std::int64_t total() const { return total_; }

 private:
  void drop(const void* address) {
    if (const auto entry = sizes_.extract(address)) {
      mark_change(-1, address, -entry.mapped(), total_ -= entry.mapped());
    }
  }

  void drop_dead_gradients() {
    for (std::size_t index = earlier_gradients_.size(); index-- > 0;) {
      if (earlier_gradients_[index].first.expired()) {
        drop(earlier_gradients_[index].second);
        std::swap(earlier_gradients_[index], earlier_gradients_.back());
        earlier_gradients_.pop_back();
      }
    }
  }

  std::unordered_map<const void*, std::int64_t> sizes_;
  std::vector<std::pair<c10::weak_intrusive_ptr<c10::StorageImpl>, const void*>> earlier_gradients_;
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
  [[nodiscard]] bool memoryProfilingEnabled() const override { return is_on; }

  void reportMemoryUsage(void* address, std::int64_t bytes, std::size_t total,
                         std::size_t /*reserved*/, c10::Device device) override {
    if (is_on && device.is_cpu()) {
      cpu.change(address, bytes);
    } else if (is_on) {
      mark_change(number_of(device), address, bytes, static_cast<std::int64_t>(total));
    }
  }

  void reportOutOfMemory(std::int64_t bytes, std::size_t total, std::size_t /*reserved*/,
                         c10::Device device) override {
    if (is_on && marks_memory) {
      std::string text = "oom";
      append_numbers(text, number_of(device), bytes,
                     device.is_cpu() ? cpu.total() : static_cast<std::int64_t>(total));
      core->mark_memory(text.c_str());
    }
  }

  std::atomic<bool> is_on{true};
  CpuBlocks cpu;
};

// The GIL guards it. Never freed: autograd's threads outlive static destructors.
struct Listening {
  std::shared_ptr<MemoryListener> listener;
  std::shared_ptr<c10::ThreadLocalDebugInfo> before;
  std::shared_ptr<c10::ThreadLocalDebugInfo> with_listener;
};

Listening& listening() {
  static auto& instance = *new Listening;
  return instance;
}

}  // namespace

bool start_listening_to_memory() {
  using c10::ThreadLocalDebugInfo;
  if (ThreadLocalDebugInfo::get(c10::DebugInfoKind::PROFILER_STATE) != nullptr) {
    return false;
  }
  Listening& now = listening();
  now.listener = std::make_shared<MemoryListener>();
  now.before = ThreadLocalDebugInfo::current();
  ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, now.listener);
  now.with_listener = ThreadLocalDebugInfo::current();
  return true;
}

void stop_listening_to_memory() {
  const Listening was = std::exchange(listening(), {});
  if (was.listener) {
    was.listener->is_on = false;
    if (c10::ThreadLocalDebugInfo::current() == was.with_listener) {
      c10::ThreadLocalDebugInfo::_forceCurrentDebugInfo(was.before);
    }
  }
}

void hide_memory_listener(bool is_hidden) {
  const Listening& now = listening();
  if (now.listener &&
      c10::ThreadLocalDebugInfo::current() == (is_hidden ? now.with_listener : now.before)) {
    c10::ThreadLocalDebugInfo::_forceCurrentDebugInfo(is_hidden ? now.before : now.with_listener);
  }
}

void mark_memory_events(bool is_wanted) { marks_memory = is_wanted; }

void mark_holder(int holder, const std::vector<at::Tensor>& tensors) {
  constexpr std::size_t kLongestMark = 4000;
  const auto& listener = listening().listener;
  std::map<int, std::string> texts;
  for (const at::Tensor& tensor : tensors) {
    if (!listener || !tensor.has_storage() || tensor.is_meta() ||
        tensor.key_set().has(c10::DispatchKey::Python) || tensor.storage().nbytes() == 0) {
      continue;
    }
    const void* address = tensor.storage().data();
    if (tensor.is_cpu()) {
      listener->cpu.adopt(tensor.storage(), address, holder == kGradients);
    }
    if (holder < 0) {
      continue;
    }
    std::string& text = texts[number_of(tensor.device())];
    if (text.size() > kLongestMark) {
      core->mark_memory(std::exchange(text, {}).c_str());
    }
    if (text.empty()) {
      append_numbers(text = "holds", number_of(tensor.device()), holder);
    }
    append_numbers(text, reinterpret_cast<std::uintptr_t>(address), tensor.storage().nbytes());
  }
  for (const auto& [device, text] : texts) {
    core->mark_memory(text.c_str());
  }
}

}  // namespace torch_nvtx
