// A mark for each allocation and free, in the form of wire/texts.h.
//
// torch reports these to whatever is in the thread's slot for a profiler, which a backward pass
// inherits. So each thread must be listened to by itself, and none can run a profiler meanwhile.
// The GIL guards these calls.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace torch_nvtx {

void start_listening_to_memory();
// Frees the slots of all threads, whichever thread calls it.
void stop_listening_to_memory();

// False if a profiler has this thread's slot. Harmless when it is called again.
bool listen_to_this_thread();

// A profiler for all threads leaves the slots alone, but does not start unless they are free.
void hide_memory_listener(bool is_hidden);

// While this is off, it still keeps count of the CPU's memory, which torch does not.
void mark_memory_events(bool is_wanted);

// Says who holds these tensors' memory. With a negative holder, they only count towards the total.
void mark_holder(int holder, const std::vector<at::Tensor>& tensors);

}  // namespace torch_nvtx
