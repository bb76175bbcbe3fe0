"""The figures of a report. Their names are also the keys of the JSON format."""

import operator
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields
from typing import TYPE_CHECKING, Literal

from .._wire import PHASE_DOMAINS

FORMAT = 1

Phase = Literal["forward", "recompute", "backward"]
PHASES: tuple[Phase, ...] = ("forward", "recompute", "backward")

Clock = Literal["cpu", "gpu"]
Bound = Literal["compute", "memory", "launch"]

LAYER_DOMAINS = tuple(PHASE_DOMAINS.values())


class Record:
    """A field that is added later needs a default, which a pickle from before then reads as."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            for each in fields(self):
                if each.name == name and each.default_factory is not MISSING:
                    return each.default_factory()
                if each.name == name and each.default is not MISSING:
                    return each.default
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str
    calls: int
    gpu_ns: int


@dataclass(slots=True)
class Cell(Record):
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
    own_kernels: list[Kernel] | None = None
    gpu_copy_ns: int | None = None
    flops: int | None = None
    flops_by_type: dict[str, float] | None = None
    uncounted_ns: int | None = None  # in heavy operators whose FLOPs are missing
    bytes: int | None = None
    peak_share: float | None = None
    bound: Bound | None = None
    syncs: int | None = None
    sync_ns: int | None = None
    gpu_idle_ns: int | None = None
    gpu_own_idle_launch_ns: int | None = None
    gpu_own_idle_sync_ns: int | None = None
    memory_kept_bytes: int | None = None
    memory_peak_bytes: int | None = None

    def _time(self, clock: Clock, part: str = "") -> int:
        return getattr(self, f"{clock}{part}_ns") or 0


@dataclass(slots=True)
class Split(Record):
    """A row's time on the report's clock, with its children's. Each nanosecond is in one part."""

    forward_ns: int = 0
    recompute_ns: int = 0
    backward_ns: int = 0
    comm_ns: int = 0
    other_ns: int = 0

    @property
    def _parts(self) -> tuple[int, ...]:
        return self.forward_ns, self.recompute_ns, self.backward_ns, self.comm_ns, self.other_ns

    @property
    def _total(self) -> int:
        return sum(self._parts)

    def __add__(self, other: "Split") -> "Split":
        return Split(*map(operator.add, self._parts, other._parts))

    def __sub__(self, other: "Split") -> "Split":
        return Split(*map(operator.sub, self._parts, other._parts))


@dataclass(slots=True)
class Row(Record):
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
    split: Split | None = None
    is_part_of_layer: bool = False  # a library's range inside a layer
    parameters: int | None = None
    shapes: list[list[int] | None] | None = None
    source: str | None = None
    memory_at_peak_bytes: int | None = None

    @property
    def _split(self) -> Split:
        return self.split or Split()

    @property
    def _is_layer(self) -> bool:
        return self.domain in LAYER_DOMAINS

    @property
    def _calls(self) -> int:
        return max((cell.calls for _, cell in self._cells()), default=0)

    def _cells(self) -> Iterator[tuple[Phase, Cell]]:
        return ((phase, cell) for phase in PHASES if (cell := getattr(self, phase)) is not None)

    def _sum(self, clock: Clock, part: str = "") -> int:
        return sum(cell._time(clock, part) for _, cell in self._cells())


@dataclass(slots=True)
class Device(Record):
    """One GPU during a rank's steps. `copy_ns` is the part of `busy_ns` in which no kernel ran."""

    id: int
    name: str | None
    busy_ns: int
    idle_ns: int
    copy_ns: int
    streams: int
    comm_ns: int | None = None  # the part of `busy_ns` in which only collectives ran


@dataclass(slots=True)
class MemoryHolders(Record):
    """Bytes."""

    parameters: int
    gradients: int
    optimizer: int
    other: int


@dataclass(slots=True)
class Finding(Record):
    """`cost_ns` is summed over the steps, and `text` speaks of one."""

    code: str
    rank: int
    row: int | None
    cost_ns: int
    text: str
    kind: str = "step"


@dataclass(slots=True)
class Uncounted(Record):
    """A heavy operator or kernel whose FLOPs are in no row."""

    name: str
    time_ns: int


@dataclass(slots=True)
class Rank(Record):
    """`wall_ns` is the time in steps and their waits for data, or else the whole span.

    On a GPU, a step lasts until the last work that it launched has ended.
    """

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
    rank_known: bool | None = None
    step_ns: list[int] | None = None
    devices: list[Device] | None = None
    flops_by_type: dict[str, float] | None = None  # of forward and backward alone
    uncounted_ns: int | None = None
    mfu: float | None = None
    memory_peak_bytes: int | None = None
    memory_peak_row: int | None = None
    memory_refused_bytes: int | None = None  # if the peak is the moment that memory ran out
    memory_at_peak: MemoryHolders | None = None
    memory_timeline: list[list[int | None]] | None = None  # each a time, a level and a row

    def _per_step(self, time: float) -> float:
        return time / max(self.steps, 1)

    def _whole(self, clock: Clock) -> int:
        """The total that a row's share is a fraction of."""
        return self.gpu_ns if clock == "gpu" else self.wall_ns


@dataclass(slots=True)
class Kind(Record):
    """The steps of one kind. Where it is the only one, its ranks and rows are the report's."""

    name: str
    steps: int
    wall_ns: int
    gpu_ns: int
    ranks: list[Rank] | None = None
    rows: list[Row] | None = None


@dataclass(slots=True, repr=False)
class Report(Record):
    """A row's parent comes before it. `clock` is the one that shares and rankings use."""

    steps: int
    gpu_ns: int
    gpu_unattributed_ns: int
    clock: Clock
    notes: list[str]
    ranks: list[Rank]
    rows: list[Row]
    view: str = "tree"
    kinds: list[Kind] = field(default_factory=list)  # the main one first
    findings: list[Finding] = field(default_factory=list)  # the costliest first
    uncounted: list[Uncounted] = field(default_factory=list)
    cpu_is_inflated: bool = False  # by recording operators or memory
    peak_tflops: float | None = None  # as the user gave them
    peak_gbps: float | None = None

    # The renderers import this module, so these import them late.

    def __str__(self) -> str:
        from ._renderers.render import render

        return render(self)

    def __repr__(self) -> str:
        return f"<Report of {self.steps} steps, {len(self.ranks)} ranks and {len(self.rows)} rows>"

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        from ._renderers.notebook import mime_bundle

        return mime_bundle(self)

    def records(self) -> list[dict[str, object]]:
        """A flat dictionary for each row and phase, as `pandas.DataFrame` takes them.

        The keys are the CSV's columns.
        """
        from ._renderers.csv_table import records

        return records(self)
