"""Asks a rank's events for every metric, and makes cells of the answers."""

from collections.abc import Collection, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, Literal

from .._costs.operators import NUMBER_TYPES
from .._events import RankEvents
from .._metrics import Metric, Need, Sum
from .._model import METRICS, TOP_KERNELS, Cell, Kernel

# Cells of the events that become one of the report's: those of one phase of a row, in some kinds.
Group = Sequence[int]

_WAYS: dict[str, Literal["own", "whole", "max"]] = {"all": "own", "max": "max"}


class Sums:
    """Each is worked out once for all kinds of step."""

    def __init__(self, events: RankEvents) -> None:
        self._events = events
        self._count = len(events.cells())
        self._sum = cache(events.sum)

    def own(self, groups: Sequence[Group], table: str, column: str, where: str = "") -> list[int]:
        return _joined(self._sum(table, column, where, "own"), groups, sum)

    def _whole(self, groups: Sequence[Group], table: str, column: str) -> list[int]:
        return _joined(self._sum(table, column, "", "whole"), groups, sum)

    def _metric(self, metric: Metric, query: Sum, groups: Sequence[Group]) -> Sequence[int | None]:
        if query.deviation:  # unlike steps have no one deviation
            found = self._sum(query.table, query.column, query.where, "deviation")
            return _joined(found, groups, lambda values: None)
        found = self._sum(query.table, query.column, query.where, _WAYS.get(metric.merge, "whole"))
        values = _joined(found, groups, max if metric.merge == "max" else sum)
        if not query.unknown_if:
            return values
        doubts = self._whole(groups, query.table, query.unknown_if)
        return [None if doubt else value for value, doubt in zip(values, doubts, strict=True)]

    def kernels(self, groups: Sequence[Group], own: bool) -> list[list[Kernel]]:
        group_of: list[int | None] = [None] * self._count
        for number, group in enumerate(groups):
            for cell in group:
                group_of[cell] = number
        lists = self._events.kernels(group_of, len(groups), own, None if own else TOP_KERNELS)
        return [[Kernel(*kernel) for kernel in kernels] for kernels in lists]

    def _flops(self, groups: Sequence[Group]) -> list[dict[str, float] | None]:
        counts = [self._whole(groups, "charges", f"flops_{at}") for at in range(len(NUMBER_TYPES))]
        doubts = (
            self._whole(groups, "charges", c) for c in ("has_unreadable_flops", "uncounted_ns")
        )
        return [
            _by_type(flops, *doubt)
            for flops, *doubt in zip(zip(*counts, strict=True), *doubts, strict=True)
        ]

    def flops_of_model(self, cells: Group) -> tuple[dict[str, float] | None, int]:
        """Those of forward and backward alone, and the time whose FLOPs are not counted."""
        columns = [f"flops_{at}" for at in range(len(NUMBER_TYPES))] + ["has_unreadable_flops"]
        *flops, unreadable = (self.own([cells], "charges", c, "is_of_model")[0] for c in columns)
        (uncounted,) = self.own([cells], "charges", "uncounted_ns")
        return _by_type(flops, unreadable, uncounted), uncounted

    def cells(self, groups: Sequence[Group], known: Collection[Need]) -> list[Cell]:
        columns: dict[str, Sequence[Any]] = {"share": [0.0] * len(groups)}
        # Sums of the same values follow each other, which spares working those out again.
        for key, metric in sorted(METRICS.items(), key=lambda entry: repr(entry[1].sum)):
            if metric.sum is not None and (metric.needs is None or metric.needs in known):
                columns[key] = self._metric(metric, metric.sum, groups)
        if "gpu" in known:
            columns["kernels"] = self.kernels(groups, own=False)
            columns["own_kernels"] = self.kernels(groups, own=True)
        else:
            columns["kernels"] = [[] for _ in groups]
        if "operators" in known:
            columns["flops_by_type"] = by_type = self._flops(groups)
            columns["flops"] = [None if f is None else round(sum(f.values())) for f in by_type]
        unknown = [None] * len(groups)
        return [*map(Cell, *(columns.get(each.name, unknown) for each in fields(Cell)))]


def _joined(values: list[Any], groups: Sequence[Group], join: Any) -> list[Any]:
    return [values[g[0]] if len(g) == 1 else join(values[at] for at in g) for g in groups]


def _by_type(flops: Sequence[int], unreadable: int, uncounted: int) -> dict[str, float] | None:
    if unreadable or (uncounted and not any(flops)):
        return None
    return {kind: float(count) for kind, count in zip(NUMBER_TYPES, flops, strict=True) if count}
