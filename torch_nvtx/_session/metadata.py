"""Tells a profile what no range does: its format, the process's rank, and what each layer is.

torch_nvtx/report/_readers/facts.py reads these texts, and stored profiles hold them.
"""

import json
import os

from .. import _core
from .._ranks import place
from .patches import Patches
from .session import session

# All that this session has stated, oldest first, each with the process that did so.
_stated: dict[str, int] = {}


def install(patches: Patches) -> None:
    patches.on_undo(_stated.clear)
    _state("format 1")
    state_rank()


def state_rank() -> None:
    """Call it again whenever the process may have joined a group."""
    sink, found = session.sink, place()
    if sink is None or found.rank is None:
        return
    if _stated.get(text := f"rank {found.rank}") != os.getpid():
        _state(text)
        sink.name_this_thread(text)
    if found.size is not None:
        _state(f"ranks {found.size}")


def state_layer(name: str, class_name: str, parameters: int | None, source: str | None) -> None:
    _state(f"class {class_name}: {name}")
    _state(f"layer {json.dumps([name, parameters, source])}")


def state_flops(signature: str, flops: float) -> None:
    _state(f"flops {flops:.0f}: {signature}")


def state_memory_is_cut() -> None:
    _state("memory is cut")


def state_all() -> None:
    """torch.profiler keeps nothing from before it started, so it is told just before it stops."""
    state_rank()
    for text in list(_stated):
        _core.profiler_sink().state_fact(text)


def _state(text: str) -> None:
    if (sink := session.sink) is not None:
        _stated.pop(text, None)
        _stated[text] = os.getpid()
        if sink is not _core.profiler_sink():
            sink.state_fact(text)
