"""Cuts each row's time into parts that mean the same on every row, and that add up.

A phase is a range as it was written, so the `forward` of `step` holds the step's backward too. The
split starts from each row's own time instead, which is in no other row, and sums it up the tree.
"""

from collections.abc import Mapping, Sequence

from ..._wire import LOOP_DOMAIN
from .._model import Clock, Row, Split


def is_no_model_work(row: Row) -> bool:
    return row.role in ("data", "optimizer", "gc")


def _activity(row: Row, around: str) -> str:
    """What the time of a row's forward phase is. An optimizer may call the model in a closure."""
    if around == "data" or row.role == "range":
        return around
    return "forward" if row._is_layer else str(row.role)


def own_splits(
    rows: Sequence[Row],
    clock: Clock,
    by_autograd: Mapping[int, int] | None = None,
    of_model: Mapping[int, int] | None = None,
) -> dict[int, Split]:
    """Each row's time outside its children.

    The events know two things of a row's forward phase that its cell does not: what autograd's
    threads launched in it, and what a step with no range around its model did in forward.
    """
    found: dict[int, Split] = {}
    activities: dict[int | None, str] = {None: "forward"}
    for row in rows:
        activity = activities[row.id] = _activity(row, activities[row.parent])
        own = found[row.id] = Split()
        for phase, cell in row._cells():
            communication = cell._time(clock, "_own_comm")
            time = cell._time(clock, "_own") - communication
            own.comm_ns += communication
            # An optimizer in a gradient hook has no forward phase, and one with a closure has.
            is_models = phase != "forward" and row.forward is not None
            part = (
                "other"
                if activity in ("data", "gc") or (activity == "optimizer" and not is_models)
                else phase
            )
            if part == "forward" and activity == "backward":
                part = "backward"
            elif part == "forward":
                backward, forward = (
                    (each or {}).get(row.id, 0) for each in (by_autograd, of_model)
                )
                own.backward_ns += backward
                own.forward_ns += forward
                time -= backward + forward
                part = "other" if row.domain == LOOP_DOMAIN else part  # such as the step itself
            setattr(own, f"{part}_ns", getattr(own, f"{part}_ns") + time)
    return found


def with_children(rows: Sequence[Row], own: Mapping[int, Split]) -> dict[int, Split]:
    totals = dict(own)
    for row in reversed(rows):
        if row.parent is not None:
            totals[row.parent] = totals[row.parent] + totals[row.id]
    return totals


def without_children(rows: Sequence[Row]) -> dict[int, Split]:
    own = {row.id: row._split for row in rows}
    for row in rows:
        if row.parent is not None:
            own[row.parent] = own[row.parent] - row._split
    return own


def on_clock(rows: Sequence[Row], clock: Clock) -> dict[int, Split]:
    """The splits on any clock, from the phases alone."""
    return with_children(rows, own_splits(rows, clock))
