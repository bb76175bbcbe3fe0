"""Compares two runs, per step and kind by kind."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..._errors import Error
from ..._wire import LOOP_DOMAIN
from .._model import PARTS, Clock, Predicted, Rank, Record, Report, Row
from .._text import duration, listed_numbers, runs_in
from . import kinds, names, split, tree, upgrade, views
from .replay import mean_step

# A row below this share of the step in both runs is too small to fail a comparison.
MIN_SHARE = 0.01
_PARTS = {key: key.removesuffix("_ns") for key in PARTS}
_COSTS = (("forward", "flops"), ("backward", "flops"), ("forward", "memory_kept_bytes"))

COUNTED_DIFFERENTLY = (
    "One report is from an earlier release, which counted this job's steps differently, so the "
    "figures cannot be compared. Record that run again."
)


@dataclass(frozen=True, slots=True)
class Change(Record):
    """One part of one row's split, per step. A side on which it never ran is None.

    `is_clear` says that the difference is more than twice its standard error. It is true where
    there are too few steps to tell.
    """

    rank: int
    path: list[str]
    phase: str
    before_ns: float | None
    after_ns: float | None
    before_sd_ns: float | None
    after_sd_ns: float | None
    change_ns: float
    percent: float | None
    share: float
    is_clear: bool
    kind: str = "step"


@dataclass(frozen=True, slots=True)
class CostChange(Record):
    """A count of FLOPs or bytes, per step, that both runs have and that differs.

    `key` names a figure of the row's phase. With an empty path it is the rank's.
    """

    rank: int
    path: list[str]
    phase: str
    key: str
    before: float
    after: float
    kind: str


@dataclass(frozen=True, slots=True)
class Diff(Record):
    """Each rank's whole step comes first, with an empty path and the phase "step".

    On a GPU that is the step's work, and the phase "duration" follows. The counts of steps are
    those of the main kind.
    """

    clock: Clock
    before_steps: int
    after_steps: int
    notes: list[str]
    changes: list[Change]
    costs: list[CostChange] = field(default_factory=list)
    predicted: Predicted | None = None

    def regressions(self, percent: float) -> list[Change]:
        """What clearly grew by more than `percent`, among rows of at least 1% of the step."""
        return [
            change
            for change in self.changes
            if change.is_clear and change.share >= MIN_SHARE and (change.percent or 0) > percent
        ]


@dataclass(frozen=True)
class _Sample:
    """A figure per step. `noise` is its standard deviation if `is_exact`, and else a bound."""

    mean: float
    noise: float
    is_exact: bool

    def __add__(self, other: "_Sample") -> "_Sample":
        # Deviations add up where all rise and fall together, which is the worst case.
        return _Sample(self.mean + other.mean, self.noise + other.noise, False)


class _Side:
    """One rank's steps of one kind, in one of the two runs."""

    def __init__(self, report: Report, rank: Rank, rows: list[Row], clock: Clock) -> None:
        self.rank, self.report, self._clock = rank, report, clock
        self.rows = rows
        if clock != report.clock:
            splits = split.on_clock(self.rows, clock)
            self.rows = [replace(row, split=splits[row.id]) for row in self.rows]
        self.duration = self._whole(rank.wall_ns, "cpu")
        if rank.step_ns and len(rank.step_ns) > 1:
            noise = statistics.stdev(rank.step_ns)
            self.duration = _Sample(self.duration.mean, noise, True)
        self.whole = self._whole(rank.gpu_ns, "gpu") if clock == "gpu" else self.duration
        self.samples = self._samples()

    def _whole(self, time: int, clock: Clock) -> _Sample:
        steps = [r.forward for r in self.rows if r.domain == LOOP_DOMAIN and r.forward]
        steps = [cell for cell in steps if cell.calls == self.rank.steps] or steps
        longest = max(steps, key=lambda cell: cell.cpu_ns, default=None)
        deviation = getattr(longest, f"{clock}_sd_ns", None)
        return _Sample(self.rank._per_step(time), deviation or 0, deviation is not None)

    def _samples(self) -> dict[tuple[int, str], _Sample]:
        """A profile has deviations for phases. A part that is no whole phase gets a bound."""
        found: dict[tuple[int, str], _Sample] = {}
        own = split.without_children(self.rows)
        below: dict[tuple[int | None, str], float] = {}
        for row in reversed(self.rows):
            cells = [cell for _, cell in row._cells()]
            deviations = [getattr(cell, f"{self._clock}_sd_ns") for cell in cells]
            for key, part in _PARTS.items():
                time = getattr(row._split, key)
                if not time and not (row._is_layer and getattr(row, part, None)):
                    continue
                same = (
                    d
                    for c, d in zip(cells, deviations, strict=True)
                    if c._time(self._clock) == time
                )
                noise = exact = next(same, None)
                if noise is None:
                    noise = below.get((row.id, part), 0.0)
                    if own_time := getattr(own[row.id], key):
                        noise += self._own_noise(row, part, own_time)
                below[row.parent, part] = below.get((row.parent, part), 0) + noise
                mean = self.rank._per_step(time)
                found[row.id, part] = _Sample(mean, noise, exact is not None)
        return found

    def _own_noise(self, row: Row, part: str, own_time: int) -> float:
        cell = getattr(row, part, None) or row.forward or row.backward
        deviation: int | None = getattr(cell, f"{self._clock}_sd_ns", None)
        if deviation is not None:
            return deviation
        # A report that was saved in a merged view has none. It is taken to vary as the step does.
        return self.rank._per_step(own_time) * self.whole.noise / max(self.whole.mean, 1)


def _kind_of(sides: Sequence[_Side]) -> str:
    return next((kind.name for kind in sides[1].report.kinds), "step")


def _change(
    sides: Sequence[_Side], path: list[str], phase: str, samples: Sequence[_Sample | None]
) -> Change:
    before, after = samples
    present = [(side, s) for side, s in zip(sides, samples, strict=True) if s is not None]
    difference = (after.mean if after else 0) - (before.mean if before else 0)
    error = math.sqrt(sum(s.noise**2 / max(side.rank.steps, 1) for side, s in present))
    return Change(
        rank=sides[0].rank.rank,
        path=path,
        phase=phase,
        before_ns=before.mean if before else None,
        after_ns=after.mean if after else None,
        before_sd_ns=before.noise if before and before.is_exact else None,
        after_sd_ns=after.noise if after and after.is_exact else None,
        change_ns=difference,
        percent=100 * difference / before.mean if before and after and before.mean else None,
        share=max(s.mean / max(side.whole.mean, 1) for side, s in present) if path else 1.0,
        is_clear=abs(difference) > 2 * error,
        kind=_kind_of(sides),
    )


def _cost(side: _Side, rows: Sequence[Row], phase: str, key: str) -> float | None:
    cells = [cell for row in rows if row._is_layer and (cell := getattr(row, phase))]
    values = [getattr(cell, key) for cell in cells]
    return side.rank._per_step(sum(values)) if values and None not in values else None


def _cost_change(
    sides: Sequence[_Side], path: list[str], phase: str, key: str, values: Sequence[float | None]
) -> Iterator[CostChange]:
    before, after = values
    if before is not None and after is not None and not math.isclose(before, after, rel_tol=0.005):
        yield CostChange(sides[0].rank.rank, path, phase, key, before, after, _kind_of(sides))


def _changes(sides: Sequence[_Side], clock: Clock, view: str) -> Iterator[Change | CostChange]:
    yield _change(sides, [], "step", [side.whole for side in sides])
    if clock == "gpu":
        yield _change(sides, [], "duration", [side.duration for side in sides])
    ranks = [side.rank for side in sides]
    flops = [
        None if r.flops_by_type is None else r._per_step(sum(r.flops_by_type.values()))
        for r in ranks
    ]
    yield from _cost_change(sides, [], "step", "flops", flops)
    yield from _cost_change(
        sides, [], "step", "memory_peak_bytes", [r.memory_peak_bytes for r in ranks]
    )
    paths = tree.Paths()
    members: dict[int, tuple[list[Row], list[Row]]] = {}
    labels: dict[int, list[str]] = {}
    for index, rows in enumerate(names.aligned(sides[0].rows, sides[1].rows)):
        groups = {g.members[0].id: g for g in views.grouping(sides[index].report, view)(rows)}
        heads = [replace(g.members[0], name=g.name, parent=g.parent) for g in groups.values()]
        numbers = paths.of(heads)
        for row, _ in tree.depth_first(heads):
            members.setdefault(numbers[row.id], ([], []))[index].extend(groups[row.id].outermost)
            above = [] if row.parent is None else labels[numbers[row.parent]]
            labels[numbers[row.id]] = [*above, row.name]
    for number, pair in members.items():
        for phase, key in _COSTS:
            values = [_cost(side, rows, phase, key) for side, rows in zip(sides, pair, strict=True)]
            yield from _cost_change(sides, labels[number], phase, key, values)
        for part in _PARTS.values():
            found = (
                [sample for row in rows if (sample := side.samples.get((row.id, part)))]
                for side, rows in zip(sides, pair, strict=True)
            )
            samples = [sum(each[1:], each[0]) if each else None for each in found]
            if any(samples):
                yield _change(sides, labels[number], part, samples)


def _are_counted_alike(*reports: Report) -> bool:
    """Earlier releases ended a step at each optimizer, and averaged evaluation into training."""
    if len({report.ranks[0].step_numbers is None for report in reports}) > 1 and (
        len({bool(report.steps) for report in reports}) > 1  # nor did they find rounds
    ):
        return False
    if len({report.ranks[0].step_ns is None for report in reports}) == 1:
        return True
    calls = []
    for report in reports:
        rank = report.ranks[0]
        layers = [row for row in report.rows if row._is_layer and row.rank == rank.rank]
        calls.append(rank._per_step(layers[0]._calls) if layers else 0)
    return math.isclose(*calls, rel_tol=0.05)


def _paired_kinds(before: Report, after: Report, notes: list[str]) -> list[tuple[Report, Report]]:
    first, second = (
        {next((kind.name for kind in part.kinds), "step"): part for part in kinds.of_steps(report)}
        for report in (before, after)
    )
    partners = {name: name for name in first if name in second}
    # The main kind may have another name: its model was wrapped, or one profile is older.
    old, new = next(iter(first)), next(iter(second))
    if old not in second and new not in first:
        partners = {old: new, **partners}
        notes.append(f"The steps of the kind {old} are compared with those of the kind {new}.")
    lonely = [name for name in first if name not in partners]
    lonely += [name for name in second if name not in partners.values()]
    if lonely:
        notes.append(f"Not compared, being in one profile only: the kind {', '.join(lonely)}.")
    return [(first[old], second[new]) for old, new in partners.items()]


def _predicted(before: Report, after: Report, notes: list[str]) -> Predicted | None:
    top = before.findings[0] if before.findings else None
    if top is None or top.step_after_ns is None or bool(before.steps) != bool(after.steps):
        return None
    found = Predicted(top.code, mean_step(before), top.step_after_ns, mean_step(after))
    share = (found.before_ns - found.after_ns) / max(found.before_ns - found.predicted_ns, 1)
    notes.append(
        f"The first profile's top finding, {top.code}, predicted {duration(found.predicted_ns)} "
        f"in place of {duration(found.before_ns)}. The second takes {duration(found.after_ns)}, "
        "which is " + (f"{share:.0%} of that gain." if share > 0 else "no gain.")
    )
    return found


def diff(before: Report, after: Report, *, view: str = "tree") -> Diff:
    """Match rows by kind of step, by rank and by their path in the tree.

    Raises Error if no rank is in both.
    """
    if "kernel" in (before.view, after.view):
        raise Error("a report that was saved in the kernel view has lost its tree")
    notes = []
    clock: Clock = before.clock if before.clock == after.clock else "cpu"
    if before.clock != after.clock:
        notes.append("Only one of the two has GPU work, so CPU time is compared.")
    pairs = _paired_kinds(upgrade.completed(before), upgrade.completed(after), notes)
    if not _are_counted_alike(*pairs[0]):
        notes.append(COUNTED_DIFFERENTLY)
    if any(note.startswith(views.NOT_SHOWN) for note in (*before.notes, *after.notes)):
        notes.append("A report was saved with --top, so rows that it lacks seem new or gone.")
    if not (before.steps and after.steps):
        notes.append("A profile with no steps counts as one step.")
    if min(report.steps for pair in pairs for report in pair) < 2:
        notes.append("With fewer than two steps, noise cannot be told from change.")
    numbers = [{rank.rank for rank in report.ranks} for report in (before, after)]
    if not numbers[0] & numbers[1]:
        raise Error("the two profiles have no rank in common")
    if lonely := sorted(numbers[0] ^ numbers[1]):
        notes.append(
            f"Not compared, being in one profile only: rank {listed_numbers(runs_in(lonely))}."
        )
    found: list[Change | CostChange] = []
    for first, second in pairs:
        partners = {rank.rank: rank for rank in second.ranks}
        old, new = tree.by_rank(first.rows), tree.by_rank(second.rows)
        for rank in (rank for rank in first.ranks if rank.rank in partners):
            sides = (
                _Side(first, rank, old[rank.rank], clock),
                _Side(second, partners[rank.rank], new[rank.rank], clock),
            )
            found += _changes(sides, clock, view)
    changes = [each for each in found if isinstance(each, Change)]
    costs = [each for each in found if isinstance(each, CostChange)]
    predicted = None if COUNTED_DIFFERENTLY in notes else _predicted(*pairs[0], notes)
    return Diff(clock, pairs[0][0].steps, pairs[0][1].steps, notes, changes, costs, predicted)
