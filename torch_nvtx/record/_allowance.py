"""How much a recording may hold. The command and each process work it out alike."""

import math
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ._plan import Plan

MOST_EVENTS = 1_000_000  # of each process, where nobody has chosen how many steps


class Allowance(NamedTuple):
    """Bytes. At `soft` the recording ends with its step, and at `hard` at once."""

    soft: float
    hard: float


def _free_bytes(folder: str) -> float:
    for existing in (Path(folder), *Path(folder).parents):
        with suppress(OSError):
            usage = shutil.disk_usage(existing)
            return usage.free if usage.total else math.inf  # some file systems do not tell
    return math.inf


def allowance(plan: Plan, is_chosen: bool) -> Allowance:
    """For the whole job, as the disks are now. `is_chosen` says that the user chose its steps."""
    free = min(map(_free_bytes, plan.folders), default=math.inf)
    return Allowance(0.45 * free, 0.5 * free) if is_chosen else Allowance(0.1 * free, 0.2 * free)
