"""Questions about the tree of rows. None recurses, since trees can be a thousand deep."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from .._model import Report, Row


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


def by_rank(rows: Sequence[Row]) -> defaultdict[int, list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[row.rank].append(row)
    return found


def is_flat(view: str) -> bool:
    return view in ("flat", "class")


def own_compute(row: Row, report: Report) -> int:
    return row._sum(report.clock, "_own") - row._sum(report.clock, "_own_comm")


def set_shares(report: Report) -> None:
    """A row's is that of its split, or in a flat view that of its own time."""
    own: Counter[int] = Counter()
    for row in report.rows:
        own[row.rank] += row._sum(report.clock, "_own")
    wholes = {rank.rank: max(rank._whole(report.clock), 1) for rank in report.ranks}
    for row in report.rows:
        time = own_compute(row, report) if is_flat(report.view) else row._split._total
        # Threads that run at once can exceed the wall time.
        row.share = time / max(wholes[row.rank], own[row.rank])
        for _, cell in row._cells():
            cell.share = cell._time(report.clock) / wholes[row.rank]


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
