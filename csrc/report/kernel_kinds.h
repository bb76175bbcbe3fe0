// What a kernel's name says about it.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <unordered_map>

#include "report/timeline.h"

namespace torch_nvtx::report {

struct KernelKind {
  bool is_collective;  // of NCCL and RCCL, or of a library with kernels of its own for that
  bool is_heavy;       // a matrix product, a convolution or attention, or many kernels in one
  bool uses_tf32;
};

class KernelKinds {
 public:
  explicit KernelKinds(const Strings& strings) : strings_(strings) {}

  const KernelKind& of(const Work& work) {
    auto found = known_.find(work.name);
    if (found == known_.end()) {
      found = known_.emplace(work.name, judge(strings_[work.name])).first;
    }
    return found->second;
  }

 private:
  static KernelKind judge(std::string_view name) {
    const auto has = [name](std::initializer_list<std::string_view> marks) {
      return std::any_of(marks.begin(), marks.end(),
                         [name](std::string_view mark) { return name.find(mark) != name.npos; });
    };
    // Inductor names a pointwise kernel after the operators around it.
    const bool is_pointwise = has({"triton_poi", "triton_red", "triton_per"});
    return {has({"nccl", "rccl", "nvshmem", "cross_device_reduce", "multimem", "_shot_all",
                 "userbuffers", "deep_ep::"}),
            !is_pointwise && has({"gemm", "Gemm", "matmul", "nvjet", "Cijk_", "attn", "attention",
                                  "fmha", "flash", "cutlass", "triton_tem", "[graph replay]"}),
            has({"tf32", "s1688gemm", "s1688fprop", "s1688dgrad", "s1688wgrad", "nvjet_sss"})};
  }

  const Strings& strings_;
  std::unordered_map<Index, KernelKind> known_;
};

}  // namespace torch_nvtx::report
