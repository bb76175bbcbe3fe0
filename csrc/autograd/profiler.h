// Makes annotations for torch.profiler's trace: in the program's own profiler as `record_function`
// does, or in a log that is added to the trace of ours.
#pragma once

#include <memory>

#include "autograd/annotation_log.h"
#include "nvtx/api.h"

namespace torch_nvtx {

const TorchNvtxProfiler& profiler();

// Call these just after a profiler has started, and just before it stops. An annotation points into
// the memory of the profiler or log that saw it begin, so it must not end in any other.
void start_annotating();
void stop_annotating();

// The same for a new log, which also gets the program's `record_function` ranges.
std::shared_ptr<AnnotationLog> start_logging();

}  // namespace torch_nvtx
