#pragma once

#include <ATen/record_function.h>

#include <cstdint>
#include <vector>

#include "autograd/call.h"
#include "autograd/pool.h"

namespace torch_nvtx {

// The calls that one thread is inside, forward and backward. It keeps the thread's gradient ranges
// and its entries in the call table in step with them.
//
// Calls stand in frames. The first frame is the thread's own code. Each backward pass that the
// thread works on adds a frame, whose base is the call that made the running node.
class ThreadCalls {
 public:
  static ThreadCalls& of_this_thread();

  void enter(const TorchNvtxLabel* label, std::uint64_t id, std::uint64_t serial);
  void leave(std::uint64_t serial);

  void push_frame();
  void pop_frame();

  // Makes `owner` the base of the top frame, and opens exactly its and its ancestors' gradient
  // ranges.
  void run_for(CallPtr owner);

 private:
  struct Forward {
    std::uint64_t serial;
    CallPtr call;
  };
  struct Frame {
    CallPtr base;
    std::vector<Forward> calls;
  };
  struct Gradient {
    CallPtr call;
    TorchNvtxToken token;
  };

  [[nodiscard]] const CallPtr& innermost() const;
  void note_innermost();
  void show_gradient(const CallPtr& call);

  Pool::Claim pool_ = Pool::claim();
  std::uint64_t thread_ = at::RecordFunction::currentThreadId();
  std::vector<Frame> frames_{1};
  std::vector<Gradient> gradients_;  // the one at index i has depth i
  bool has_entered_ = false;
};

}  // namespace torch_nvtx
