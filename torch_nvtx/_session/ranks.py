"""Which rank this process is, whether it is to be annotated, and its waits for collectives."""

import functools
import os
from typing import Any

import torch

from .. import _core
from .._compiler.tracing import is_tracing, never_compiled_alone
from .._errors import warn_once

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")


def rank() -> int | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), None)


def is_chosen() -> bool:
    """A process whose launcher gave it no rank always is."""
    text = os.environ.get("TORCH_NVTX_RANKS", "")
    chosen = text.replace(",", " ").split()
    if not all(number.isdecimal() for number in chosen):
        warn_once("ranks", f"TORCH_NVTX_RANKS={text!r} was ignored: it must look like 0,4,7.")
        return True
    return not chosen or rank() in (None, *map(int, chosen))


def mark_waits() -> None:
    """With gloo, a collective's operator returns at once and the time goes into wait()."""
    if not torch.distributed.is_available():
        return
    wait = torch.distributed.Work.wait
    scope = _core.Scope("communication", "torch_nvtx")

    @functools.wraps(wait)
    @never_compiled_alone
    def marked_wait(self: Any, *args: Any, **kwargs: Any) -> bool:
        if is_tracing():
            return wait(self, *args, **kwargs)
        scope.push()  # and not enter(), which would take a wait in backward for a recompute
        try:
            return wait(self, *args, **kwargs)
        finally:
            _core.pop("torch_nvtx")

    torch.distributed.Work.wait = marked_wait  # type: ignore[method-assign]
