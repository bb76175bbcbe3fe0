"""Which of many ranks is typical, and which stand out."""

import statistics
from collections import Counter

from .._model import Rank, Report
from . import tree

# A rank stands out if one of its figures is this much of the step away from the median.
_FAR = 0.05

Figures = dict[int, dict[str, float]]  # by rank and title


def figures_of(report: Report) -> Figures:
    """For each rank, per step."""
    computed: Counter[int] = Counter()
    for row in report.rows:
        computed[row.rank] += tree.own_compute(row, report)
    found = {}
    for rank in report.ranks:
        times: dict[str, int | None] = {"Wall": rank.wall_ns, "Compute": computed[rank.rank]}
        if report.clock == "gpu":
            times["Compute"] = rank.gpu_ns - rank.gpu_comm_ns
            times |= {"Comm": rank.gpu_comm_ns, "Waiting": rank.comm_wait_ns}
            parts = rank.wall_split
            times["GPU idle"] = parts.data_ns + parts.idle_ns if parts else rank.gpu_idle_ns
        found[rank.rank] = {
            k: rank._per_step(time) for k, time in times.items() if time is not None
        }
    return found


def over_ranks(figures: Figures) -> dict[str, list[float]]:
    titles = dict.fromkeys(title for own in figures.values() for title in own)
    return {title: [own[title] for own in figures.values() if title in own] for title in titles}


def _distances(figures: Figures) -> dict[int, float]:
    """How far each rank is from the medians, as a share of the step."""
    medians = {title: statistics.median(values) for title, values in over_ranks(figures).items()}
    return {
        rank: max(abs(time - medians[title]) for title, time in own.items())
        / max(medians["Wall"], 1)
        for rank, own in figures.items()
    }


def typical(report: Report, figures: Figures) -> Rank:
    distances = _distances(figures)
    return min(report.ranks, key=lambda rank: distances[rank.rank])


def standing_out(report: Report, figures: Figures) -> list[Rank]:
    """The furthest first."""
    distances = _distances(figures)
    far = (rank for rank in report.ranks if distances[rank.rank] > _FAR)
    return sorted(far, key=lambda rank: -distances[rank.rank])
