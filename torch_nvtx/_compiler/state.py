"""What the patches of the compiler have seen in this process."""

from dataclasses import dataclass


@dataclass
class _CompilerState:
    is_used: bool = False  # torch.compile has been called
    compilations: int = 0  # of forward or backward graphs, with captures of CUDA graphs
    graphs_seen: int = 0  # of those that Dynamo counts as unique
    python_wrappers: int = 0  # Inductor's graphs, compiled or cached, whose wrapper is Python
    is_broken: bool = False  # a private part of torch has proved to be gone or different


compiler = _CompilerState()
