#pragma once

namespace torch_nvtx {

// Puts a `communication` range around each of torch.distributed's operators.
void start_marking_collectives();
void stop_marking_collectives();

}  // namespace torch_nvtx
