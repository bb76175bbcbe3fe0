"""Tells a profile what no range does: its format, the process's rank, and each layer's class.

torch_nvtx/report/_readers/facts.py reads these texts, and stored profiles hold them.
"""

import os

from .patches import Patches
from .ranks import rank
from .session import session

# The ranks that this session has stated, each with the process that did so.
_stated: set[tuple[int, int]] = set()


def install(patches: Patches) -> None:
    patches.on_undo(_stated.clear)
    _state("format 1")
    state_rank()


def state_rank() -> None:
    """Call it again whenever the process may have joined a group."""
    sink, number = session.sink, rank()
    if sink is not None and number is not None and (os.getpid(), number) not in _stated:
        _stated.add((os.getpid(), number))
        sink.state_fact(f"rank {number}")
        sink.name_this_thread(f"rank {number}")


def state_layer(name: str, class_name: str) -> None:
    _state(f"class {class_name}: {name}")


def _state(text: str) -> None:
    if (sink := session.sink) is not None:
        sink.state_fact(text)
