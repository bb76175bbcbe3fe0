// Drives the core, the call table, the sampler and the recorder from many threads, for TSan.
// torch is left out: it is not instrumented, so its own locking would be invisible.
#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "nvtx/call_table.h"
#include "nvtx/nvtx_sink.h"
#include "nvtx/ranges.h"
#include "sampler/sampler.h"

namespace torch_nvtx {
namespace {

thread_local std::uint64_t next_sequence_number = 0;

TorchNvtxThread describe_thread() {
  static std::atomic<std::uint64_t> last{0};
  thread_local const std::uint64_t number = ++last;
  return {number, nullptr, 0};
}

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
  const std::uint64_t sequence = next_sequence_number++;
  leave(stack, outer.token, false);
  leave(stack, layer.token, false);
  const Made made{describe_thread().number, sequence, layer.id,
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
  const CallPtr owner = call_table::find(made.thread, made.sequence).call;
  shared.wrong += owner && owner->id == made.id && end(made.started) ? 0 : 1;
  api().begin_pass();
  api().begin_node(made.thread, made.sequence);
  api().end_pass();
  leave(RangeStack::of_this_thread(), made.left_open, false);
}

// Python's frames are read by the kernel, which TSan cannot see.
class SameLine final : public Stacks {
 public:
  explicit SameLine(std::atomic<int>& samples) : samples_(&samples) {}
  std::optional<Position> position_of(ThreadId /*thread*/) override {
    ++*samples_;
    return Position{{"train.py:1", "main", ""}, Owner::kProgram, true};
  }

 private:
  std::atomic<int>* samples_;
};

void use_sampler(Sampler& sampler, int round) {
  sampler.add_collective();
  sampler.add_collection(monotonic_time() - 100'000, monotonic_time());
  sampler.finish_step(false);
  if (round % 100 == 0) {
    sampler.start_afresh();
    sampler.record(round != 200);
  }
}

int run() {
  static const TorchNvtxAutograd autograd{[] { return TorchNvtxActivity::kIdle; },
                                          [] { return next_sequence_number; }, describe_thread,
                                          nullptr};
  current_sink = nvtx_sink();
  api().follow(&autograd);
  Shared shared;
  Style style;
  style.paired = true;
  shared.block = Label::make(style);
  std::atomic<int> samples{0};
  for (int generation = 0; generation < 10; ++generation) {
    StepLog log{};
    Sampler sampler(std::make_unique<SameLine>(samples), &log);
    std::vector<std::thread> threads(8);
    for (std::thread& thread : threads) {
      thread = std::thread([&shared, &sampler] {
        for (int round = 0; round < 300; ++round) {
          forward(shared, round);
          backward(shared);
          use_sampler(sampler, round);
        }
      });
    }
    for (std::thread& thread : threads) {
      thread.join();
    }
  }
  std::printf("%d wrong owners\n", shared.wrong.load());
  return current_sink != nullptr && shared.wrong == 0 && samples > 0 ? 0 : 1;
}

}  // namespace
}  // namespace torch_nvtx

int main() { return torch_nvtx::run(); }  // NOLINT(bugprone-exception-escape)
