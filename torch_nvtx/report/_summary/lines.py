"""Gives a rank's rows their source lines, and finds out why its slow steps were slow."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from .._analysis import lines
from .._events import RankEvents
from .._model import Line, Rank, Role, Row, SlowStep

_LEAST_EXCESS_NS = 50_000_000
_MOST_EXPLAINED = 8
_CAUSES: dict[Role, str] = {"data": "data_wait", "gc": "gc"}


class Lines:
    def __init__(self, events: RankEvents) -> None:
        self._events, self._cells = events, events.cells()
        self._all = events.lines(None)

    def _by_row(self, kind: int | None, step: int | None = None) -> dict[int | None, list[Line]]:
        found = defaultdict(list)
        for cell, *fields in self._all if step is None else self._events.lines(step):
            if kind in (None, self._cells[cell][2]):
                found[self._cells[cell][0]].append(Line(*fields))
        return found

    def fill_in(self, rank: Rank, rows: Sequence[Row], kind: int | None) -> None:
        by_row = self._by_row(kind)
        for row in rows:
            own = by_row.get(row.id, [])
            row.lines = lines.merged(line for line in own if line.source)
            if rank.memory_peak_bytes is not None:
                row.memory_growth_bytes = sum(line.growth_bytes for line in own)
        steps = self._events.steps()
        places = [at for at, (_, each) in enumerate(steps) if kind in (None, each)]
        times = rank.step_ns or []
        if len({steps[at][1] for at in places}) != 1 or len(times) != len(places):
            return
        median = statistics.median(times)
        # A job's first step warms up.
        slow = [
            (time, place)
            for time, place in zip(times, places, strict=True)
            if time - median >= max(median, _LEAST_EXCESS_NS) and steps[place][0] > 0
        ]
        rank.slow_steps = []
        for order, (time, place) in enumerate(sorted(slow, reverse=True)):
            rank.slow_steps.append(step := SlowStep(steps[place][0], time))
            if order < _MOST_EXPLAINED:
                usual = min(zip(times, places, strict=True), key=lambda e: abs(e[0] - median))[1]
                self._explain(step, time - median, rows, place, usual)
        rank.slow_steps.sort(key=lambda step: step.step)

    def _explain(
        self, step: SlowStep, excess: float, rows: Sequence[Row], place: int, usual: int
    ) -> None:
        """By what it has more of than a usual step."""
        by_row: Counter[int | None] = Counter()
        by_source: Counter[str] = Counter()
        by_cause: Counter[str] = Counter()
        for at, sign in ((place, 1), (usual, -1)):
            for (row, *_), time in zip(self._cells, self._events.own_time(at), strict=True):
                by_row[row] += sign * round(time)
            for line in (line for own in self._by_row(None, at).values() for line in own):
                by_source[line._blamed] += sign * line.cpu_ns
                by_cause.update(cpu_work=sign * line.work_ns, starved=sign * line.starved_ns)
            by_cause["straggler"] += sign * self._events.communication_in(at)
        for role, cause in _CAUSES.items():
            by_cause[cause] = sum(by_row[row.id] for row in lines.under(rows, role))
        cause, time = by_cause.most_common(1)[0]
        step.cause = cause if 2 * time >= excess else None
        step.row = next((row for row, time in by_row.most_common(1) if 2 * time >= excess), None)
        if step.cause != "starved":
            step.source = next(
                (s for s, time in by_source.most_common(1) if 4 * time >= excess), None
            )
