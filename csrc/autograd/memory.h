// A mark for each allocation and free. nvtx/format.h has their form.
//
// torch reports these to whatever is in the thread's slot for a profiler, which a backward pass
// inherits. So this covers the calling thread, and cannot run beside a torch.profiler on it.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace torch_nvtx {

// False if a profiler has the slot.
bool start_listening_to_memory();
void stop_listening_to_memory();

// A profiler for all threads leaves the slot alone, but does not start unless it is free.
void hide_memory_listener(bool is_hidden);

// While this is off, it still keeps count of the CPU's memory, which torch does not.
void mark_memory_events(bool is_wanted);

// Says who holds these tensors' memory. With a negative holder, they only count towards the total.
void mark_holder(int holder, const std::vector<at::Tensor>& tensors);

}  // namespace torch_nvtx
