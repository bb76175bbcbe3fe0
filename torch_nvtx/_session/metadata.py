"""Tells a profile what no range does: its format, the process's rank, and each layer's class.

torch_nvtx/report/_facts.py reads these texts, and stored profiles hold them.
"""

from .. import _core
from .ranks import rank


def state_process() -> None:
    """Call again whenever the process may have joined a group."""
    _core.state_fact("format 1")
    if (number := rank()) is not None:
        _core.state_fact(f"rank {number}")
        _core.name_thread(f"rank {number}")


def state_layer(name: str, class_name: str) -> None:
    _core.state_fact(f"class {class_name}: {name}")
