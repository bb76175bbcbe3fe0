"""Sums over the source lines of rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple

from .._model import Line, Role, Row

_NAMES = 3  # the fields of a line that are no figures


def merged(lines: Iterable[Line]) -> list[Line]:
    """Each once, the longest first."""
    sums: dict[tuple[object, ...], Line] = {}
    for line in lines:
        key = line.source, line.function, line.caller
        if (known := sums.get(key)) is not None:
            pairs = zip(astuple(known)[_NAMES:], astuple(line)[_NAMES:], strict=True)
            line = Line(*key, *(a + b for a, b in pairs))
        sums[key] = line
    return sorted(sums.values(), key=lambda line: -line.cpu_ns)


def _with_descendants(rows: Sequence[Row], is_top: Callable[[Row], bool]) -> list[Row]:
    found: dict[int | None, Row] = {}
    for row in rows:
        if is_top(row) or row.parent in found:
            found[row.id] = row
    return [*found.values()]


def under(rows: Sequence[Row], role: Role) -> list[Row]:
    """The rows of this role, and those inside them."""
    return _with_descendants(rows, lambda row: row.role == role)


def inside(rows: Sequence[Row], top: Row) -> list[Row]:
    return _with_descendants(rows, lambda row: row is top)


def by_blame(rows: Iterable[Row], figure: Callable[[Line], int]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for line in (line for row in rows for line in row.lines):
        sums[line._blamed] += figure(line)
    return +sums


def largest(rows: Iterable[Row], figure: Callable[[Line], int], share: float = 0) -> str | None:
    """The line with the most of a figure, if it has this share of it."""
    sums = by_blame(rows, figure)
    return next((line for line, most in sums.most_common(1) if most >= share * sums.total()), None)
