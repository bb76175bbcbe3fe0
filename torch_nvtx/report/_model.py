"""The figures of a report. Their names are also the keys of the JSON format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

FORMAT = 1

Phase = Literal["forward", "recompute", "backward"]
PHASES: tuple[Phase, ...] = ("forward", "recompute", "backward")

Clock = Literal["cpu", "gpu"]


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str
    calls: int
    gpu_ns: int


@dataclass(slots=True)
class Cell:
    """One phase of one row, summed over all steps. GPU fields are None if the profile has no GPU.

    `own` is the part outside any child, `comm` the part that is communication, and `sd` the
    standard deviation between steps.
    """

    calls: int
    cpu_ns: int
    cpu_own_ns: int
    cpu_comm_ns: int
    cpu_own_comm_ns: int
    cpu_sd_ns: int | None
    gpu_ns: int | None
    gpu_own_ns: int | None
    gpu_comm_ns: int | None
    gpu_own_comm_ns: int | None
    gpu_sd_ns: int | None
    gpu_ops: int | None
    share: float = 0.0
    kernels: list[Kernel] = field(default_factory=list)

    def _time(self, clock: Clock, part: str = "") -> int:
        return getattr(self, f"{clock}{part}_ns") or 0

    def _compute(self, clock: Clock) -> int:
        return self._time(clock) - self._time(clock, "_comm")


@dataclass(slots=True)
class Row:
    """One rank's node of the range tree. A phase that never ran is None."""

    id: int
    parent: int | None
    rank: int
    domain: str
    name: str
    module_class: str | None
    forward: Cell | None
    recompute: Cell | None
    backward: Cell | None
    share: float = 0.0
    slowest_rank: int | None = None

    def _cells(self) -> Iterator[tuple[Phase, Cell]]:
        return ((phase, cell) for phase in PHASES if (cell := getattr(self, phase)) is not None)

    def _shown(self, phase: str) -> Cell | None:
        """A range around backward() is a `forward` in the data, which would mislead in a table."""
        if self.name == "backward" and self.backward is None and self.recompute is None:
            return self.forward if phase == "backward" else None
        cell: Cell | None = getattr(self, phase)
        return cell

    def _sum(self, clock: Clock, part: str = "") -> int:
        return sum(cell._time(clock, part) for _, cell in self._cells())


@dataclass(slots=True)
class Rank:
    """`wall_ns` is the time in steps and their waits for data, or else the whole span."""

    rank: int
    steps: int
    wall_ns: int
    gpu_ns: int
    gpu_comm_ns: int
    gpu_unattributed_ns: int
    gpu_left_out_ns: int
    gpu_idle_ns: int
    gpu_idle_data_ns: int
    gpu_idle_launch_ns: int
    unattributed_kernels: list[Kernel] = field(default_factory=list)

    def _per_step(self, time: float) -> float:
        return time / max(self.steps, 1)

    def _whole(self, clock: Clock) -> int:
        """The total that a row's share is a fraction of."""
        return self.gpu_ns if clock == "gpu" else self.wall_ns


@dataclass(slots=True)
class Report:
    """A row's parent comes before it. `clock` is the one that shares and rankings use."""

    steps: int
    gpu_ns: int
    gpu_unattributed_ns: int
    clock: Clock
    notes: list[str]
    ranks: list[Rank]
    rows: list[Row]
    view: str = "tree"
