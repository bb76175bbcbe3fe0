"""Which ranks a page shows in full, and what its heat maps get of all of them."""

from dataclasses import replace

from .._analysis import kinds, names, outliers, tree, views
from .._model import Report, Row
from .._text import printable
from .page_data import Data, rounded

MOST_RANKS = 16
_MOST_OUTLIERS = 6
_MOST_COMPARED_ROWS = 16
_MOST_STEPS = 256  # beyond that, a cell has the longest of several


def that_matter(report: Report) -> list[int]:
    """In order: those of the findings, those that stand out, and a typical one."""
    main = kinds.apart(report)[0]
    ranks = [finding.rank for finding in report.findings]
    figures = outliers.figures_of(main)
    apart = [rank.rank for rank in outliers.standing_out(main, figures)[:_MOST_OUTLIERS]]
    ranks += [*apart[:1], outliers.typical(main, figures).rank, *apart[1:]]
    ranks += (rank.rank for rank in report.ranks if len(report.ranks) <= MOST_RANKS)
    return [*dict.fromkeys(ranks)][:MOST_RANKS]


def _by_step(report: Report) -> Data | None:
    """Ranks wait for each other in collectives, so only the time outside those tells them apart."""
    columns = []
    for rank in report.ranks:
        times = zip(rank.step_ns or (), rank.step_comm_ns or [], strict=False)
        own = [time - waiting for time, waiting in times] or rank.step_ns or []
        columns.append(dict(zip(rank.step_numbers or (), own, strict=False)))
    if not (numbers := sorted({number for column in columns for number in column})):
        return None
    size = -(-len(numbers) // _MOST_STEPS)
    groups = [numbers[at : at + size] for at in range(0, len(numbers), size)]

    def longest(column: dict[int, int], group: list[int]) -> float | None:
        found = [column[number] for number in group if number in column]
        return rounded(max(found) / 1e6) if found else None

    return {
        "names": [f"step {g[0]}" if len(g) == 1 else f"steps {g[0]}-{g[-1]}" for g in groups],
        "times": [[longest(column, group) for column in columns] for group in groups],
    }


def _own_time(row: Row, report: Report) -> int:
    """A row that stalls on the CPU shows as the time for which it leaves the GPU idle."""
    idle = sum(cell.gpu_own_idle_launch_ns or 0 for _, cell in row._cells())
    return tree.own_compute(row, report) + idle


def _by_row(report: Report) -> Data:
    """For the rows with the most time of their own, that time on each rank."""
    if report.view == "tree":
        report = replace(report, rows=names.with_helpers_under_callers(report.rows))
    report = views.with_blocks_folded(report)
    ranks = {rank.rank: rank for rank in report.ranks}
    times = [
        (group, {r.rank: ranks[r.rank]._per_step(_own_time(r, report)) for r in group})
        for group in tree.across_ranks(report)
    ]
    largest = sorted(times, key=lambda pair: -max(pair[1].values()))[:_MOST_COMPARED_ROWS]
    return {
        "names": [printable(group[0].name[-60:]) for group, _ in largest],
        "times": [[rounded(found.get(rank, 0) / 1e6) for rank in ranks] for _, found in largest],
    }


def heat_maps(report: Report) -> Data:
    if len(report.ranks) < 2:
        return {}
    return {
        "allRanks": [rank.rank for rank in report.ranks],
        "byStep": _by_step(report),
        "byRow": _by_row(report),
    }
