"""Which rank this process is, and whether it is to be annotated."""

import os

import torch

from .._errors import warn_without_raising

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
        warn_without_raising(
            "ranks", f"TORCH_NVTX_RANKS={text!r} was ignored: it must look like 0,4,7."
        )
        return True
    return not chosen or rank() in (None, *map(int, chosen))
