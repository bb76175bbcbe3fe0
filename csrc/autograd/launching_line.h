// Marks the program's line around a call that launches work and is over too soon to be sampled.
#pragma once

#include <torch/csrc/autograd/engine.h>

#include "autograd/core.h"

namespace torch_nvtx {

class LaunchingLine {
 public:
  LaunchingLine()
      : is_marked_(core->begin_line(torch::autograd::get_current_graph_task_id() != -1)) {}
  ~LaunchingLine() {
    if (is_marked_) {
      core->mark_text(wire::Meaning::kSamples, "W");
    }
  }
  LaunchingLine(const LaunchingLine&) = delete;
  LaunchingLine(LaunchingLine&&) = delete;
  LaunchingLine& operator=(const LaunchingLine&) = delete;
  LaunchingLine& operator=(LaunchingLine&&) = delete;

 private:
  bool is_marked_;
};

}  // namespace torch_nvtx
