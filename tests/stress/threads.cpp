// Drives the core, the call table and the recorder from many threads, for ThreadSanitizer.
// torch's engine is left out: it is not instrumented, so its own locking would be invisible.
#include <ATen/SequenceNumber.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "autograd/call_table.h"
#include "autograd/thread_calls.h"
#include "nvtx/nvtx_sink.h"
#include "nvtx/ranges.h"

namespace torch_nvtx {
namespace {

struct Made {
  std::uint64_t thread;
  std::uint64_t sequence;
  std::uint64_t id;
  Token left_open;
  std::uint64_t started;
};

struct Shared {
  LabelRef block;
  std::mutex mutex;
  std::vector<Made> made;
  std::atomic<int> wrong{0};
};

void forward(Shared& shared, int round) {
  RangeStack& stack = RangeStack::of_this_thread();
  Style style;
  style.message = "message " + std::to_string(round);
  style.domain = &Domain::named("domain " + std::to_string(round % 5));
  style.category = "category " + std::to_string(round % 7);
  const LabelRef own = Label::make(style);
  const Entered outer = enter(stack, *shared.block, Kind::kScoped, 0);
  const Entered layer = enter(stack, Label::for_layer(style.message), Kind::kScoped, 0);
  const std::uint64_t sequence = at::sequence_number::get_and_increment();
  leave(stack, outer.token, false);
  leave(stack, layer.token, false);
  const Made made{at::RecordFunction::currentThreadId(), sequence, layer.id,
                  enter(stack, *own, Kind::kMarker, 0).token, start(*own)};
  const std::scoped_lock lock(shared.mutex);
  shared.made.push_back(made);
}

// Takes the oldest work, which is mostly another thread's.
void backward(Shared& shared) {
  std::unique_lock lock(shared.mutex);
  if (shared.made.size() < 16) {
    return;
  }
  const Made made = shared.made.front();
  shared.made.erase(shared.made.begin());
  lock.unlock();
  CallPtr owner = call_table::find(made.thread, made.sequence).call;
  shared.wrong += owner && owner->id == made.id && end(made.started) ? 0 : 1;
  ThreadCalls& calls = ThreadCalls::of_this_thread();
  calls.push_frame();
  calls.run_for(std::move(owner));
  calls.pop_frame();
  leave(RangeStack::of_this_thread(), made.left_open, false);
}

int run() {
  static const TorchNvtxObserver observer{
      [] { return TorchNvtxActivity::kIdle; },
      [](const TorchNvtxLabel* label, std::uint64_t id, std::uint64_t serial) {
        ThreadCalls::of_this_thread().enter(label, id, serial);
      },
      [](std::uint64_t serial) { ThreadCalls::of_this_thread().leave(serial); }, nullptr};
  current_sink = nvtx_sink();
  core = &api();
  core->observe(&observer);
  Shared shared;
  Style style;
  style.paired = true;
  shared.block = Label::make(style);
  for (int generation = 0; generation < 10; ++generation) {
    std::vector<std::thread> threads(8);
    for (std::thread& thread : threads) {
      thread = std::thread([&shared] {
        for (int round = 0; round < 300; ++round) {
          forward(shared, round);
          backward(shared);
        }
      });
    }
    for (std::thread& thread : threads) {
      thread.join();
    }
  }
  std::printf("%d wrong owners\n", shared.wrong.load());
  return current_sink != nullptr && shared.wrong == 0 ? 0 : 1;
}

}  // namespace
}  // namespace torch_nvtx

int main() { return torch_nvtx::run(); }  // NOLINT(bugprone-exception-escape)
