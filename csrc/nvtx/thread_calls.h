#pragma once

#include <cstdint>
#include <vector>

#include "nvtx/api.h"
#include "nvtx/call.h"
#include "nvtx/pool.h"

namespace torch_nvtx {

class RangeStack;

// The calls that one thread is inside, forward and backward. It keeps the thread's gradient ranges
// and its entries in the call table in step with them.
//
// Calls stand in frames. The first frame is the thread's own code. Each backward pass that the
// thread works on adds a frame, whose base is the call that made the running node.
class ThreadCalls {
 public:
  ThreadCalls(RangeStack& stack, const TorchNvtxAutograd& autograd);

  void enter(const Label& label, std::uint64_t id, std::uint64_t serial);
  void leave(std::uint64_t serial);

  void push_frame();
  void pop_frame();

  // Makes the call that made this node the base of the top frame, and opens exactly its and its
  // ancestors' gradient ranges.
  void run_node(std::uint64_t thread, std::uint64_t sequence);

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
  void leave_out_of_turn(std::uint64_t serial);
  void show_gradient(const CallPtr& call);

  RangeStack* stack_;
  std::uint64_t (*next_sequence_number_)();
  std::uint64_t thread_;
  Pool::Claim pool_ = Pool::claim();
  std::vector<Frame> frames_{1};
  std::vector<Gradient> gradients_;  // the one at index i has depth i
};

}  // namespace torch_nvtx
