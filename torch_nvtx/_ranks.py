"""Which rank this process is, and how many share its node. Nothing else reads those variables.

The command line uses it too, so it does not import torch.
"""

import os
import re
import sys
from dataclasses import dataclass, replace

from ._errors import warn_without_raising

CHOICE_VARIABLE = "TORCH_NVTX_RANKS"
# A group that is no larger, and that no launcher describes, is taken to lie on one node.
_MOST_SPAWNED = 16


@dataclass(frozen=True)
class Place:
    """What is not known is None."""

    rank: int | None = None
    size: int | None = None
    local_rank: int | None = None
    local_size: int | None = None
    launcher: str | None = None
    job: tuple[str, ...] = ()  # equal in all the ranks of one launch


# Each launcher's variables for the first four fields of a Place, and for its job. One launcher may
# run inside the next, as torchrun does in a Slurm task, so the first that has set a rank counts.
_LAUNCHERS = {
    "torchrun": (
        "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE",
        "MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID",
    ),
    "Open MPI": (
        "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE "
        "OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE",
        "PMIX_NAMESPACE OMPI_MCA_ess_base_jobid",
    ),
    "PMI": ("PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS", "PMI_JOBID PMI_KVSNAME"),
    "Slurm": ("SLURM_PROCID SLURM_NTASKS SLURM_LOCALID -", "SLURM_JOB_ID SLURM_STEP_ID"),
}


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() and len(value) < 7 else None


def _slurm_tasks_on_this_node() -> int | None:
    """Slurm lists them as "4(x2),3" for nodes with 4, 4 and 3."""
    node = _number("SLURM_NODEID") or 0
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, repeats in re.findall(r"(\d{1,6})(?:\(x(\d{1,6})\))?", listed):
        if (node := node - int(repeats or 1)) < 0:
            return int(tasks)
    return None


def _from_launcher(name: str) -> Place:
    numbers, job = (variables.split() for variables in _LAUNCHERS[name])
    rank, size, local_rank, local_size = map(_number, numbers)
    if name == "Slurm":
        local_size = _slurm_tasks_on_this_node()
        # A batch script is task 0 of the whole allocation, though only srun starts the others.
        if rank == 0 and _number("SLURM_STEP_ID") is None and local_size is None:
            size = None
    known_job = tuple(os.environ[variable] for variable in job if variable in os.environ)
    return Place(rank, size, local_rank, local_size, name, known_job)


def launched_place() -> Place:
    """By the environment alone."""
    found = [place for name in _LAUNCHERS if (place := _from_launcher(name)).rank is not None]
    # A script may copy its rank into RANK, and srun sets PMI's too. The original knows the node.
    alike = (place for place in found if place.rank == found[0].rank and place.local_size)
    fitting = (place for place in alike if found[0].size in (None, place.size))
    return next(fitting, found[0]) if found else Place()


def place() -> Place:
    """An initialised process group knows best: spawned workers inherit their parent's variables."""
    launched, distributed = launched_place(), sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return launched
    rank, size = distributed.get_rank(), distributed.get_world_size()
    if launched.size == size and launched.local_size:
        return replace(launched, rank=rank)
    if size <= _MOST_SPAWNED and launched.size in (None, 1):
        return Place(rank, size, rank, size)
    return Place(rank, size)


def is_chosen() -> bool:
    """Whether it is to be annotated. A process with no rank always is."""
    text = os.environ.get(CHOICE_VARIABLE, "")
    chosen = text.replace(",", " ").split()
    if not all(number.isdecimal() for number in chosen):
        warn_without_raising(
            "ranks", f"{CHOICE_VARIABLE}={text!r} was ignored: it must look like 0,4,7."
        )
        return True
    return not chosen or place().rank in (None, *map(int, chosen))
