// Which call made an autograd node.
//
// A node carries the id of the thread that made it and that thread's sequence number, so a list of
// "from this number on, this call" per thread answers without touching the graph. The lists outlive
// their threads, and any thread may read them.
#pragma once

#include <cstdint>

#include "nvtx/call.h"

namespace torch_nvtx::call_table {

// The nodes that `thread` makes from `sequence` on belong to `call`, which may be null.
void note(std::uint64_t thread, std::uint64_t sequence, const CallPtr& call);

struct Owner {
  CallPtr call;
  bool was_dropped = false;  // to keep the table within its bound
};

Owner find(std::uint64_t thread, std::uint64_t sequence);

void clear();

}  // namespace torch_nvtx::call_table
