"""What a step would take after a change, from the graphs of all its ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._events import CAUSES, Graph, Job
from .._model import CriticalPath, Report
from .collectives import Seat

# With nothing changed, a replay must be this close to the measured step, or it predicts nothing.
TOLERANCE = 0.02


@dataclass
class RankGraph:
    """It goes with a rank's summary as far as the merge, and is not stored."""

    graph: Graph
    kinds: dict[str, int]
    places: list[list[int]]  # in the graph's collectives, of each of the rank's `collectives`
    has_inferred_waits: bool
    costly_lines: list[str]


class Change(NamedTuple):
    without: frozenset[str] = frozenset()
    uses_factors: bool = False  # those that the graphs were built with
    # How many times as fast products in float32 and in TF32, and attention in float32, become.
    by_precision: tuple[float, float, float] = (1, 1, 1)
    line: str | None = None  # whose work takes no time


class Outcome(NamedTuple):
    """Per step, on the rank where that is longest."""

    step_ns: float
    path: CriticalPath | None
    lateness: dict[int, int]  # by rank and in all: what a cure of stragglers took away


def kind_of(report: Report) -> str:
    return report.kinds[0].name if report.kinds else "step"


def mean_step(report: Report) -> float:
    """As measured, on the rank where it is longest."""
    return max(r._per_step(sum(r.step_ns) if r.step_ns else r.wall_ns) for r in report.ranks)


class Replay:
    """Its calls take a report of one kind of step."""

    def __init__(self, graphs: Mapping[int, RankGraph], meetings: Sequence[Sequence[Seat]]) -> None:
        self._graphs, self.has_meetings = graphs, bool(meetings)
        self.has_inferred_waits = any(each.has_inferred_waits for each in graphs.values())
        self._places = {rank: place for place, rank in enumerate(graphs)}
        seats = [
            [
                (self._places[rank], graphs[rank].places[series][at], wait)
                for rank, series, at, wait in each
            ]
            for each in meetings
        ]
        self._job = Job([each.graph for each in graphs.values()], seats)
        self._found: dict[tuple[Change, bool], list[list[tuple[int, int, list[int]]]]] = {}

    def outcome(self, report: Report, change: Change, with_path: bool = False) -> Outcome:
        if (change, with_path) not in self._found:
            without = sum(CAUSES[cause] for cause in change.without)
            listed = (each.costly_lines for each in self._graphs.values())
            lines = [own.index(change.line) + 1 if change.line in own else 0 for own in listed]
            self._found[change, with_path] = self._job.replay(
                without, change.uses_factors, change.by_precision, lines, with_path
            )
        every, kind = self._found[change, with_path], kind_of(report)
        own = {
            r.rank: every[self._places[r.rank]][self._graphs[r.rank].kinds[kind]]
            for r in report.ranks
        }
        slowest = max(report.ranks, key=lambda rank: rank._per_step(own[rank.rank][0]))
        time, _, parts = own[slowest.rank]
        path = (
            CriticalPath(*(round(slowest._per_step(part)) for part in parts)) if with_path else None
        )
        return Outcome(
            slowest._per_step(time), path, {rank: late for rank, (_, late, _) in own.items()}
        )

    def knows(self, rank: int, line: str) -> bool:
        return line in self._graphs[rank].costly_lines

    def replayed(self, report: Report) -> float:
        return self.outcome(report, Change()).step_ns

    def is_faithful(self, report: Report) -> bool:
        measured = mean_step(report)
        return measured > 0 and abs(self.replayed(report) - measured) <= TOLERANCE * measured
