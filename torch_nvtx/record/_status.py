"""What the ranks of a running job say of their steps, read from the files that they map."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .. import _core
from . import _processes
from ._plan import JobStatus

if TYPE_CHECKING:
    from .._core import StepLog

_STUCK_MEDIANS, _STUCK_NS = 10, 2_000_000_000
_FIRST_STEPS_NS = 10_000_000_000  # with no median, ranks are compared after this long


@dataclass(frozen=True)
class SlowStep:
    step: int
    duration_ns: int
    cause: str | None
    source: str | None


@dataclass(frozen=True)
class Stuck:
    step: int
    seconds: float
    source: str | None


@dataclass
class RankStatus:
    """The fields are the keys of `status --format json`."""

    rank: int
    pid: int
    steps: int
    median_ns: int | None
    slow_count: int
    slow_steps: list[SlowStep]  # the latest
    stuck: Stuck | None
    state: str  # "running", "ended" or "died"
    source: str | None  # where it was last seen
    holds_up_others: bool = False


def _log_of(path: Path) -> "StepLog | None":
    """The process may be changing it just then."""
    for _ in range(50):
        with suppress(OSError):
            if (log := _core.read_step_log(path.read_bytes())) is not None:
                return log
    return None


def _rank(status: JobStatus, log: "StepLog", number: int, has_ended: bool) -> RankStatus:
    is_alive = not has_ended and _processes.is_alive(status.pid)
    state = "ended" if status.has_exited else "running" if is_alive else "died"
    elapsed = time.monotonic_ns() - log["step_began"]
    limit = max(_STUCK_MEDIANS * log["median"], _STUCK_NS)
    is_stuck = state == "running" and log["median"] > 0 and elapsed >= limit
    return RankStatus(
        rank=number,
        pid=status.pid,
        steps=log["steps"],
        median_ns=log["median"] or None,
        slow_count=log["slow_count"],
        slow_steps=[SlowStep(*each) for each in log["slow"]],
        stuck=Stuck(log["steps"], round(elapsed / 1e9, 1), log["source"]) if is_stuck else None,
        state=state,
        source=log["source"],
    )


def _mark_those_behind(ranks: list[RankStatus], logs: "dict[int, StepLog]") -> None:
    """In a hang, the others have begun a collective that these have not come to.

    On a GPU the others may have gone on into their next step, and wait there in a sync.
    """

    def waits(rank: RankStatus) -> bool:
        log = logs[rank.pid]
        is_long = time.monotonic_ns() - log["step_began"] > _FIRST_STEPS_NS
        stands = rank.stuck or (rank.state == "running" and rank.median_ns is None and is_long)
        return bool(stands and (log["collectives"] or log["steps_with_collectives"]))

    if not any(map(waits, ranks)):
        return
    progress = {rank.pid: (rank.steps, logs[rank.pid]["collectives"]) for rank in ranks}
    gone = [rank for rank in ranks if rank.state != "running"]
    least, most = min(progress.values()), max(progress.values())
    for rank in gone or (rank for rank in ranks if progress[rank.pid] == least < most):
        rank.holds_up_others = True


def ranks_in(folder: Path, has_ended: bool = False) -> list[RankStatus]:
    """Those that need a look come first."""
    found = [
        (status, log)
        for status in sorted(JobStatus.in_folder(folder), key=lambda each: each.pid)
        if status.takes_part and (log := _log_of(folder / f"{status.pid}.steps")) is not None
    ]
    # A launcher may have started its ranks again, and then the earlier ones are of no interest.
    stated = {
        status.rank_plus_one: (status, log)
        for status, log in sorted(found, key=lambda each: _processes.is_alive(each[0].pid))
        if status.rank_plus_one
    }
    others = [
        each for each in found if not each[0].rank_plus_one and (each[1]["steps"] or not stated)
    ]
    numbered = [(number - 1, each) for number, each in stated.items()]
    numbered += enumerate(others, max(stated, default=0))
    ranks = [_rank(status, log, number, has_ended) for number, (status, log) in numbered]
    _mark_those_behind(ranks, {status.pid: log for status, log in found})
    return sorted(ranks, key=lambda r: (not r.holds_up_others, r.state != "died", r.rank))
