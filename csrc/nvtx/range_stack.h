#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nvtx/api.h"
#include "nvtx/label.h"
#include "nvtx/per_thread.h"
#include "nvtx/sink.h"
#include "nvtx/thread_calls.h"

namespace torch_nvtx {

// Names one open range. A thread's serials only grow.
using Token = TorchNvtxToken;

struct ThreadId {
  pthread_t handle;
  std::int32_t number;                           // the system's
  const std::uint64_t* operator_sign = nullptr;  // these two as in TorchNvtxThread
  std::uint64_t operator_bits = 0;
};

ThreadId this_thread_id();

// What closes a range.
enum class Kind : std::uint8_t {
  kScoped,    // the end of a block, function or layer
  kMarker,    // end(), which may never come
  kPushed,    // range_pop(), which may never come
  kInternal,  // the torch-bound part: gradient and operator ranges
};

struct OpenRange {
  Kind kind = Kind::kInternal;
  Phase phase = Phase::kForward;
  bool is_call = false;                             // it is among the thread's calls
  wire::Meaning meaning = wire::Meaning::kProgram;  // of one with no label
  Domain* domain = nullptr;
  Sink* sink = nullptr;  // where it was pushed; null if nothing was being recorded then
  LabelRef label;        // null with no sink, and for an operator, which has `text`
  std::unique_ptr<std::string> text;  // on the heap, since a tool may read it until the pop
  std::uint64_t id = 0;
  std::uint64_t serial = 0;
  mutable TorchNvtxAnnotation in_sink{};  // what the sink keeps from the push for the pop
};

// The push/pop ranges that one thread has open, in every domain. It keeps its books with no
// sink too, so that depths and warnings do not depend on the profiler.
class RangeStack {
 public:
  static RangeStack& of_this_thread();
  static std::vector<ThreadId> threads_in_ranges();
  // A forked child has only the thread that forked, and that has a new number.
  static void forget_threads_of_parent();

  RangeStack(const RangeStack&) = delete;
  RangeStack(RangeStack&&) = delete;
  RangeStack& operator=(const RangeStack&) = delete;
  RangeStack& operator=(RangeStack&&) = delete;

  // With `autograd`, the nodes that are made inside the range get its gradient range.
  Token open(const Label& label, Kind kind, Phase phase, std::uint64_t id,
             const TorchNvtxAutograd* autograd = nullptr);
  Token open_gradient(const Label& label, std::uint64_t id) {
    return open(label, Kind::kInternal, Phase::kBackward, id);
  }
  Token open_text(wire::Meaning meaning, std::string_view text);

  // Closes this range and no other, wherever it is in the stack. Only the pushing thread can pop,
  // so another thread's range closes when that thread next uses its stack.
  // Returns false if the range was closed already.
  bool close(Token token);

  ThreadCalls& calls(const TorchNvtxAutograd& autograd) {
    return calls_ ? *calls_ : meet(autograd);
  }

  [[nodiscard]] bool owns(Token token) const { return token.thread == thread_; }
  [[nodiscard]] const OpenRange* find(Token token) const;

  // Outermost first.
  [[nodiscard]] const std::vector<OpenRange>& ranges() const { return ranges_; }
  [[nodiscard]] Token token_of(const OpenRange& range) const { return {thread_, range.serial}; }
  [[nodiscard]] std::uint64_t last_serial() const { return last_serial_; }

 private:
  friend RangeStack& per_thread<RangeStack>();

  RangeStack();
  ~RangeStack();

  void note_depth() { is_in_range_.store(!ranges_.empty(), std::memory_order_relaxed); }
  ThreadCalls& meet(const TorchNvtxAutograd& autograd);
  void close_top();
  bool close_anywhere(std::uint64_t serial);
  static void ask_owner_to_close(Token token);
  void close_requested();

  std::uint64_t thread_;
  std::uint64_t last_serial_ = 0;
  std::vector<OpenRange> ranges_;
  std::atomic<bool> is_in_range_{false};
  std::atomic<bool> has_requests_{false};
  std::optional<ThreadCalls> calls_;
  ThreadId id_ = this_thread_id();  // this and the next are under the directory's mutex
  pid_t process_;
  std::vector<std::uint64_t> requests_;  // from other threads, under the directory's mutex
};

}  // namespace torch_nvtx
