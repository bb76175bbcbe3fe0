"""A simulation of CUDA, cuBLAS and NCCL, on which a CUDA 13 build of torch runs with no GPU.

torch's own code is real: autograd's device threads, streams, the allocator, DDP, FSDP, Triton's
launchers and CUDA graphs. Kernels compute nothing and their times are invented, and the rows that
CUPTI would write are ours. So it tests our code paths, and proves nothing about a real GPU.
"""
