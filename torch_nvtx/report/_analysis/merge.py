"""Merges the reports of different ranks into one, and adds what needs them all."""

import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..._errors import Error
from .._model import METRICS, OUTSIDE, Clock, Kernel, Kind, Rank, Report, Split, Uncounted
from . import collectives, kinds, rates, tree
from .findings.choice import findings_of
from .notes import notes_about
from .replay import RankGraph, Replay


def _all_parts(report: Report) -> list[Report]:
    """The whole, and each kind that has rows of its own."""
    return [report, *kinds.apart(report)] if len(report.kinds) > 1 else [report]


def share_names(report: Report) -> None:
    """Let a report that came from another process use the names that this one already holds."""

    def shared(kernels: list[Kernel]) -> list[Kernel]:
        return [
            Kernel(sys.intern(k.name), k.calls, k.gpu_ns, sys.intern(k.kernel_class))
            for k in kernels
        ]

    for row in (row for part in _all_parts(report) for row in part.rows):
        row.name = sys.intern(row.name)
        for _, cell in row._cells():
            cell.kernels = shared(cell.kernels)
            cell.own_kernels = cell.own_kernels and shared(cell.own_kernels)


def _renumber(report: Report, numbers: dict[int, int], first_id: int) -> None:
    def id_of(row: int | None) -> int | None:
        return None if row is None else first_id + row

    is_known = {rank.rank: rank.rank_known for rank in report.ranks}
    for part in _all_parts(report):
        for rank in part.ranks:
            rank.rank, rank.rank_known = numbers[rank.rank], is_known[rank.rank]
            rank.memory_peak_row = id_of(rank.memory_peak_row)
            for step in rank.slow_steps or ():
                step.row = id_of(step.row)
            if rank.memory_timeline:
                rank.memory_timeline = [[*p[:-1], id_of(p[-1])] for p in rank.memory_timeline if p]
        for row in part.rows:
            row.id, row.parent, row.rank = first_id + row.id, id_of(row.parent), numbers[row.rank]


def state_rank(report: Report, number: int | None) -> None:
    """Give the report of one rank the number that it stated, if any."""
    report.ranks[0].rank_known = number is not None
    _renumber(report, {report.ranks[0].rank: number or 0}, 0)


def _put_on_gpu_clock(report: Report) -> None:
    """A rank with no GPU work, beside others that have some."""
    for part in _all_parts(report):
        for row in part.rows:
            row.split, row.share = Split(), 0.0
            for _, cell in row._cells():
                cell.share, cell.own_kernels = 0.0, []
                for key, metric in METRICS.items():
                    if metric.needs == "gpu" and metric.merge != "none":
                        setattr(cell, key, 0)


def _numbered(parts: Sequence[Report]) -> list[Report]:
    """In the order of their ranks. One that did not state its number gets the first free one."""
    stated = Counter(r.rank for part in parts for r in part.ranks if r.rank_known is not False)
    if twice := [number for number, count in stated.items() if count > 1]:
        raise Error(f"two of them hold rank {min(twice)}. Only different ranks of one run merge.")
    free = (number for number in itertools.count() if number not in stated)
    numbers = [
        {rank.rank: next(free) if rank.rank_known is False else rank.rank for rank in part.ranks}
        for part in parts
    ]
    ordered = sorted(zip(parts, numbers, strict=True), key=lambda pair: min(pair[1].values()))
    first_id = 0
    for part, own in ordered:
        count = max((row.id + 1 for each in _all_parts(part) for row in each.rows), default=0)
        _renumber(part, own, first_id)
        first_id += count
    return [part for part, _ in ordered]


def _side_by_side(parts: Sequence[Report], clock: Clock) -> Report:
    ranks = sorted((rank for part in parts for rank in part.ranks), key=lambda rank: rank.rank)
    report = Report(
        steps=max(rank.steps for rank in ranks),
        gpu_ns=sum(rank.gpu_ns for rank in ranks),
        gpu_unattributed_ns=sum(rank.gpu_unattributed_ns for rank in ranks),
        clock=clock,
        notes=[],
        ranks=ranks,
        rows=sorted((row for part in parts for row in part.rows), key=lambda row: row.rank),
        peak_tflops=next((part.peak_tflops for part in parts if part.peak_tflops), None),
        peak_gbps=next((part.peak_gbps for part in parts if part.peak_gbps), None),
    )
    tree.mark_slowest_ranks(report)
    return rates.fill_in(report)


def _detached(part: Report) -> Report:
    """A rank with one kind has one set of records for it and for the whole, and they now part."""
    ranks = [replace(rank, caveats=None, collectives=None) for rank in part.ranks]
    return replace(part, ranks=ranks, rows=[*map(replace, part.rows)])


def _kinds_of(parts: Sequence[Report], whole: Report) -> list[Kind]:
    by_name = defaultdict(list)
    for part in parts:
        for each in kinds.apart(part) if part.kinds else ():
            by_name[each.kinds[0].name].append(each)
    if len(by_name) == 1:
        return [replace(kinds.summary(next(iter(by_name)), whole), ranks=None, rows=None)]
    found = [
        kinds.summary(name, _side_by_side([*map(_detached, each)], whole.clock))
        for name, each in by_name.items()
    ]
    return sorted(
        found, key=lambda kind: (kind.name != "train", kind.name == OUTSIDE, -kind.wall_ns)
    )


def _put_waits(rank: Rank, waits: collectives.Waits | None, kind: str | None, clock: Clock) -> None:
    """Of this kind of step, or of all. They take the place of those from an earlier merge."""
    whole = critical = 0
    if waits is not None:
        whole, critical = (
            c.total() if kind is None else c[kind] for c in (waits.whole, waits.critical)
        )
    rank.comm_wait_ns = whole if waits is not None and clock == "gpu" else None
    if (path := rank.critical_path) is not None:
        more = min(critical - path.rank_wait_ns, path.comm_ns)
        rank.critical_path = replace(
            path,
            comm_ns=path.comm_ns - more,
            waiting_ns=path.waiting_ns + more,
            rank_wait_ns=path.rank_wait_ns + more,
        )


def _add_waits(report: Report, meetings: Sequence[Sequence[collectives.Seat]]) -> None:
    waits = collectives.waits(report.ranks, meetings)
    for rank in report.ranks:
        _put_waits(rank, waits.get(rank.rank), None, report.clock)
    for kind in report.kinds:
        for rank in kind.ranks or ():
            _put_waits(rank, waits.get(rank.rank), kind.name, report.clock)


def merged(given: Sequence[tuple[Report, RankGraph | None]]) -> tuple[Report, Replay | None]:
    """The reports' records become the result's, and are changed. One with a graph has one rank."""
    parts = [part for part, _ in given]
    if any(part.view != "tree" for part in parts):
        raise Error("only reports that were saved in the tree view merge")
    clock: Clock = "gpu" if any(part.clock == "gpu" for part in parts) else "cpu"
    for part in (part for part in parts if part.clock != clock):
        _put_on_gpu_clock(part)
    parts = _numbered(parts)
    report = _side_by_side(parts, clock)
    report.kinds = _kinds_of(parts, report)
    meetings = collectives.meetings(report.ranks)
    _add_waits(report, meetings)
    graphs = {part.ranks[0].rank: graph for part, graph in given if graph is not None}
    replay = Replay(graphs, meetings) if len(graphs) == len(report.ranks) else None
    uncounted: Counter[str] = Counter()
    for part in parts:
        uncounted.update({each.name: each.time_ns for each in part.uncounted})
    report.uncounted = [Uncounted(name, time) for name, time in uncounted.most_common()]
    report.cpu_is_inflated = any(part.cpu_is_inflated for part in parts)
    report.findings = findings_of(report, replay)
    report.notes = notes_about(report, parts, replay)
    return report, replay
