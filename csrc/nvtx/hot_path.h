// torch's own code pushes ours out of the CPU's caches between two ranges. So a range's cost goes
// by the memory that its code takes up, and not by the instructions that it runs.
#pragma once

// For the functions that every layer passes through. They lie together, with all that they call
// inlined. Code that uses pybind11 must not have it, as that takes many minutes to compile.
#define TORCH_NVTX_HOT_PATH [[gnu::hot, gnu::flatten]]

// For what those seldom call, which then stays out of their way.
#define TORCH_NVTX_SIDE_PATH [[gnu::cold, gnu::noinline]]
