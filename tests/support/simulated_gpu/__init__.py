"""A simulation of CUDA, cuBLAS, NCCL and CUPTI, on which a CUDA 13 build of torch runs with no GPU.

torch's own code is real: autograd's device threads, streams, the allocator, DDP, FSDP, Triton's
launchers, CUDA graphs and torch.profiler. Kernels compute nothing and their times are invented, and
CUPTI's records and nsys's rows are ours. So it tests our code paths, and proves nothing about a
real GPU.
"""
