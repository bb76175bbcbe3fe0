"""Compares two runs, per step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..._errors import Error
from .._model import PHASES, Cell, Clock, Phase, Rank, Report, Row
from . import tree

# A row below this share of the step in both runs is too small to fail a comparison.
MIN_SHARE = 0.01


@dataclass(frozen=True, slots=True)
class Change:
    """One phase of one row, per step. A side on which it never ran is None.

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


@dataclass(frozen=True, slots=True)
class Diff:
    """Each rank's whole step comes first, with an empty path and the phase "step"."""

    clock: Clock
    before_steps: int
    after_steps: int
    notes: list[str]
    changes: list[Change]

    def regressions(self, percent: float) -> list[Change]:
        """What clearly grew by more than `percent`, among rows of at least 1% of the step."""
        return [
            change
            for change in self.changes
            if change.is_clear and change.share >= MIN_SHARE and (change.percent or 0) > percent
        ]


@dataclass(frozen=True)
class _Sample:
    mean: float
    deviation: float | None
    rank: Rank

    @staticmethod
    def of(cell: Cell | None, rank: Rank, clock: Clock) -> "_Sample | None":
        if cell is None:
            return None
        return _Sample(rank._per_step(cell._time(clock)), getattr(cell, f"{clock}_sd_ns"), rank)


def _change(
    path: list[str], phase: str, before: _Sample | None, after: _Sample | None, clock: Clock
) -> Change:
    samples = [sample for sample in (before, after) if sample is not None]
    difference = (after.mean if after else 0) - (before.mean if before else 0)
    error = math.sqrt(sum((s.deviation or 0) ** 2 / max(s.rank.steps, 1) for s in samples))
    return Change(
        rank=samples[0].rank.rank,
        path=path,
        phase=phase,
        before_ns=before.mean if before else None,
        after_ns=after.mean if after else None,
        before_sd_ns=before.deviation if before else None,
        after_sd_ns=after.deviation if after else None,
        change_ns=difference,
        percent=100 * difference / before.mean if before and after and before.mean else None,
        share=max(s.mean / max(s.rank._per_step(s.rank._whole(clock)), 1) for s in samples),
        is_clear=abs(difference) > 2 * error,
    )


def _whole_step(rank: Rank, rows: list[Row], clock: Clock) -> _Sample:
    steps = [row.forward for row in rows if row.domain == "torch_nvtx" and row.forward]
    longest = max(steps, key=lambda cell: cell.cpu_ns, default=None)
    deviation = getattr(longest, f"{clock}_sd_ns") if longest else None
    return _Sample(rank._per_step(rank._whole(clock)), deviation, rank)


def _changes(sides: list[tuple[Rank, list[Row]]], clock: Clock) -> Iterator[Change]:
    first, second = (_whole_step(rank, rows, clock) for rank, rows in sides)
    yield _change([], "step", first, second, clock)
    paths = tree.Paths()
    pairs: dict[int, list[Row | None]] = {}
    names: dict[int, list[str]] = {}
    for side, (_, rows) in enumerate(sides):
        numbers = paths.of(rows)
        for row, _ in tree.depth_first(rows):
            pairs.setdefault(numbers[row.id], [None, None])[side] = row
            above = [] if row.parent is None else names[numbers[row.parent]]
            names[numbers[row.id]] = [*above, row.name]
    phase: Phase
    for number, pair in pairs.items():
        for phase in PHASES:
            before, after = (
                _Sample.of(getattr(row, phase, None), rank, clock)
                for row, (rank, _) in zip(pair, sides, strict=True)
            )
            if before or after:
                yield _change(names[number], phase, before, after, clock)


def diff(before: Report, after: Report) -> Diff:
    """Match rows by rank and by their path in the tree. Raises Error if no rank is in both."""
    notes = []
    clock: Clock = before.clock if before.clock == after.clock else "cpu"
    if before.clock != after.clock:
        notes.append("Only one of the two has GPU work, so CPU time is compared.")
    if not (before.steps and after.steps):
        notes.append("A profile with no steps counts as one step.")
    if min(before.steps, after.steps) < 2:
        notes.append("With fewer than two steps, noise cannot be told from change.")
    ranks = [{rank.rank: rank for rank in report.ranks} for report in (before, after)]
    shared = sorted(ranks[0].keys() & ranks[1].keys())
    if not shared:
        raise Error("the two profiles have no rank in common")
    if lonely := sorted(ranks[0].keys() ^ ranks[1].keys()):
        notes.append(
            f"Not compared, being in one profile only: rank {', '.join(map(str, lonely))}."
        )
    changes: list[Change] = []
    for number in shared:
        rows = [[row for row in report.rows if row.rank == number] for report in (before, after)]
        changes += _changes([(ranks[0][number], rows[0]), (ranks[1][number], rows[1])], clock)
    return Diff(clock, before.steps, after.steps, notes, changes)
