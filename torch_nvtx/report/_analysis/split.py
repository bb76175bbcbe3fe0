"""Cuts each row's time into parts that mean the same on every row, and that add up.

A phase is a range as it was written, so the `forward` of `step` holds the step's backward too. The
split starts from each row's own time instead, which is in no other row, and sums it up the tree.
"""

import re
from collections.abc import Mapping, Sequence

from ..._wire import LOOP_DOMAIN
from .._model import Clock, Row, Split

# Ours, PyTorch's labels, and what scripts commonly call the same things.
_NO_MODEL_WORK = re.compile(
    r"data([ _]?load(er|ing))?|optimi[sz]er([ _.]step)?|zero_grad|clip_grad"
    r"|Optimizer\..*|enumerate\(DataLoader\).*",
    re.IGNORECASE,
)
_BACKWARD = re.compile(r"backward([ _]pass)?", re.IGNORECASE)


def is_no_model_work(row: Row) -> bool:
    """Whether it is a wait for data, or a part of updating the weights."""
    return not (row._is_layer or row.is_part_of_layer) and bool(_NO_MODEL_WORK.fullmatch(row.name))


def is_data(row: Row) -> bool:
    return is_no_model_work(row) and row.name.lower().startswith(("data", "enumerate"))


def own_splits(
    rows: Sequence[Row], clock: Clock, by_engine: Mapping[int, int] | None = None
) -> dict[int, Split]:
    """Each row's time outside its children.

    `by_engine` has, for a row, the work that autograd's threads launched in its forward range.
    """
    found: dict[int, Split] = {}
    around: dict[int | None, str] = {None: "forward_ns"}  # what an unpaired range's time is there
    for row in rows:
        part = around[row.parent]
        if part == "other_ns" or is_no_model_work(row):
            part = "other_ns"
        elif row._is_layer:
            part = "forward_ns"
        elif _BACKWARD.fullmatch(row.name):
            part = "backward_ns"
        around[row.id] = part
        own = found[row.id] = Split()
        for phase, cell in row._cells():
            communication = cell._time(clock, "_own_comm")
            time = cell._time(clock, "_own") - communication
            own.comm_ns += communication
            key = part if phase == "forward" or part == "other_ns" else f"{phase}_ns"
            if key == "forward_ns":
                in_backward = by_engine.get(row.id, 0) if by_engine else 0
                own.backward_ns += in_backward
                time -= in_backward
                key = "other_ns" if row.domain == LOOP_DOMAIN else key  # such as the step itself
            setattr(own, key, getattr(own, key) + time)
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
