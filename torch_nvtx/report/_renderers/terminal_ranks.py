"""How ranks differ. Of many, it shows the typical one and those that stand out."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.text import Text

from .._analysis import outliers, tree
from .._model import Rank, Report, Row
from .._text import milliseconds, unit
from .grid import Line, grid
from .outline import outline

_MOST_LISTED = 8
_MOST_OUTLIERS = 5
_MOST_ROWS = 8


def name_of(rank: Rank) -> str:
    return f"{rank.rank}{'?' if rank.rank_known is False else ''}"


def table(report: Report, width: int, every_rank: bool) -> Iterator[Text]:
    figures, ranks = outliers.figures_of(report), report.ranks
    columns = outliers.over_ranks(figures)
    title, lines = f"Ranks, ms {'per step' if report.steps else 'in all'}", []
    if len(ranks) > _MOST_LISTED and not every_rank:
        ranks = (far := outliers.standing_out(report, figures))[:_MOST_OUTLIERS]
        title += f": {len(far):,} of {len(figures):,} stand out"
        for name, pick in (("Lowest", min), ("Median", statistics.median), ("Highest", max)):
            lines.append(Line(name, 0, {k: milliseconds(pick(v)) for k, v in columns.items()}))
    for rank in ranks:
        times = {key: milliseconds(time) for key, time in figures[rank.rank].items()}
        lines.append(Line(name_of(rank), 0, {"Steps": str(rank.steps), **times}))
    yield Text(title, "bold")
    yield from grid("Rank", ["Steps", *columns], lines, width)
    if "Waiting" in columns:
        yield Text("Waiting is the part of Comm in which another rank had not yet arrived.")


def _most_uneven(times: dict[int, float], groups: Sequence[list[Row]]) -> set[int]:
    """The first rows of the groups whose time on some rank is furthest above the median."""

    def excess(group: list[Row]) -> float:
        own = [times[row.id] for row in group]
        return max(own) - statistics.median(own)

    return {group[0].id for group in sorted(groups, key=excess)[-_MOST_ROWS:] if excess(group)}


def slowest(report: Report, shown: Sequence[Row] | None, width: int) -> Iterator[Text]:
    """For these rows, or else for those that differ most, the rank on which each takes longest."""
    times, names = tree.compute_per_step(report), {r.rank: name_of(r) for r in report.ranks}
    groups = {group[0].id: group for group in tree.across_ranks(report)}
    first_of = {row.id: first for first, group in groups.items() for row in group}
    heads = [
        replace(g[0], parent=None if g[0].parent is None else first_of[g[0].parent])
        for g in groups.values()
    ]
    if shown is None:
        ranks = {rank.rank: rank for rank in report.ranks}
        times = {r.id: ranks[r.rank]._per_step(tree.own_compute(r, report)) for r in report.rows}
        wanted = _most_uneven(times, [*groups.values()])
        entries = [(head.name, 0, head) for head in heads if head.id in wanted]
    else:
        wanted = {first_of[row.id] for row in shown}
        listed = outline([head for head in heads if head.id in wanted])
        entries = [(entry.name, entry.depth, entry.rows[0]) for entry in listed]
    columns, lines = ["Rank", "Its time", "Median", "Fastest"], []
    for name, depth, head in entries:
        group = groups[head.id]
        worst, values = max(group, key=lambda row: times[row.id]), [times[r.id] for r in group]
        if max(values):
            figures = map(milliseconds, (max(values), statistics.median(values), min(values)))
            lines.append(
                Line(name, depth, dict(zip(columns, [names[worst.rank], *figures], strict=True)))
            )
    if lines:
        without = "children or communication" if shown is None else "communication"
        yield Text(f"Slowest rank, {unit(report.clock, report.steps)} without {without}", "bold")
        yield from (*grid("Range", columns, lines, width), Text())
