"""Questions about the tree of rows. None recurses, since trees can be a thousand deep."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from .._model import Clock, Report, Row


class Paths:
    """Numbers each path from a root, so that rows of different ranks and runs can be matched."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int | None, str, str], int] = {}

    def number(self, parent: int | None, domain: str, name: str) -> int:
        return self._numbers.setdefault((parent, domain, name), len(self._numbers))

    def of(self, rows: Sequence[Row]) -> dict[int, int]:
        found: dict[int, int] = {}
        for row in rows:
            parent = None if row.parent is None else found[row.parent]
            found[row.id] = self.number(parent, row.domain, row.name)
        return found


def depth_first(rows: Sequence[Row]) -> Iterator[tuple[Row, int]]:
    """Each row with its depth, after its parent and before its parent's next sibling."""
    children: defaultdict[int | None, list[Row]] = defaultdict(list)
    for row in rows:
        children[row.parent].append(row)
    waiting = [(row, 0) for row in reversed(children[None])]
    while waiting:
        row, depth = waiting.pop()
        yield row, depth
        waiting += [(child, depth + 1) for child in reversed(children[row.id])]


def totals(rows: Sequence[Row], clock: Clock) -> dict[int, int]:
    """The time that a row's `share` in the JSON stands for: all its phases, counted once.

    A range around a whole step holds its own backward, so its phases cannot just be added.
    """
    below = Counter({row.id: row._sum(clock, "_own") for row in rows})
    for row in reversed(rows):
        if row.parent is not None:
            below[row.parent] += below[row.id]
    return {
        row.id: max(below[row.id], *(cell._time(clock) for _, cell in row._cells()), 0)
        for row in rows
    }


def compute_per_step(report: Report) -> dict[int, float]:
    """Without communication, in which the fastest rank waits longest."""
    ranks = {rank.rank: rank for rank in report.ranks}
    return {
        row.id: ranks[row.rank]._per_step(row._split._total - row._split.comm_ns)
        for row in report.rows
    }


def across_ranks(report: Report) -> list[list[Row]]:
    """The rows, grouped by their place in the tree."""
    paths = Paths().of(report.rows)
    groups: defaultdict[int, list[Row]] = defaultdict(list)
    for row in report.rows:
        groups[paths[row.id]].append(row)
    return list(groups.values())


def mark_slowest_ranks(report: Report) -> None:
    if len(report.ranks) > 1:
        times = compute_per_step(report)
        for group in across_ranks(report):
            slowest = max(group, key=lambda row: times[row.id])
            for row in group:
                row.slowest_rank = slowest.rank
