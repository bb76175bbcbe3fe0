"""The columns that a table shows only when they are asked for."""

from collections.abc import Callable

from .._model import Cell, Rank, Row
from .._text import milliseconds, rounded, with_prefix


def whole_cells(row: Row) -> list[Cell]:
    """Those that together hold all of the row once. A plain range's forward holds its backward."""
    return [row.forward] if row.forward and not row._is_layer else [c for _, c in row._cells()]


def whole(row: Row, key: str) -> int | None:
    values = [getattr(cell, key) for cell in whole_cells(row)]
    return None if None in values else sum(values)


def _per_step(key: str, show: Callable[[float], str]) -> Callable[[Row, Rank], str]:
    return lambda row, rank: show(rank._per_step(total)) if (total := whole(row, key)) else ""


def _count(number: float) -> str:
    return f"{number:,.0f}" if number % 1 == 0 else rounded(number)


def sizes_text(row: Row) -> str:
    shown = ("?" if s is None else "x".join(map(str, s)) or "()" for s in row.shapes or ())
    return " ".join(shown)


# For each name that --columns takes: its columns' titles, and their text for a row.
OPTIONAL: dict[str, dict[str, Callable[[Row, Rank], str]]] = {
    "syncs": {"Syncs": _per_step("syncs", _count), "In syncs": _per_step("sync_ns", milliseconds)},
    "idle": {"Idle": _per_step("gpu_idle_ns", milliseconds)},
    "kernels": {"Kernels": _per_step("gpu_ops", _count)},
    "parameters": {"Params": lambda row, _: with_prefix(row.parameters) if row.parameters else ""},
    "shapes": {"Inputs": lambda row, _: sizes_text(row)[:40]},
    "source": {"Source": lambda row, _: (row.source or "").rpartition("/")[2][-40:]},
}
