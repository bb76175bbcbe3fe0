"""Reports and comparisons for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields

from .._analysis import kinds
from .._analysis.compare import Change, Diff
from .._model import METRICS, PARTS, Report
from .._text import printable
from .columns import sizes_text

_ROW = ("rank", "id", "parent", "domain", "name", "module_class", "slowest_rank")
_SPLIT = {f"split_{key}": key for key in PARTS}
_ONCE = ("parameters", "memory_at_peak_bytes", "shapes", "source", "critical_ns")
_HEADER = [*_ROW, "phase", *METRICS, "top_kernel", *_SPLIT, *_ONCE, "kind", "steps"]


def _as_text(value: object) -> object:
    """A spreadsheet would run a text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _table(header: Sequence[str], records: Iterable[dict[str, object]]) -> str:
    out = io.StringIO()
    writer = csv.DictWriter(out, header, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in record.items()} for record in records)
    return out.getvalue()


def _of_one_kind(report: Report) -> Iterator[dict[str, object]]:
    steps = {rank.rank: rank.steps for rank in report.ranks}
    for row in report.rows:
        # A row has a line for each phase. Its split is on the first alone, so that it counts once.
        split = {column: getattr(row.split, key, None) for column, key in _SPLIT.items()}
        split |= {name: getattr(row, name) for name in _ONCE} | {"shapes": sizes_text(row) or None}
        for index, (phase, cell) in enumerate(row._cells()):
            yield {
                **(split if index == 0 else {}),
                **{name: getattr(row, name) for name in _ROW},
                **{name: getattr(cell, name) for name in METRICS},
                "phase": phase,
                "steps": steps[row.rank],
                "top_kernel": cell.kernels[0].name if cell.kernels else None,
            }
    for rank in report.ranks:
        if report.view != "kernel" and (time := rank.gpu_unattributed_ns):
            figures = {"gpu_ns": time, "gpu_own_ns": time, "share": time / max(rank.gpu_ns, 1)}
            yield {"rank": rank.rank, "name": "(in no range)", "steps": rank.steps, **figures}


def _records(report: Report) -> Iterator[dict[str, object]]:
    for part in kinds.apart(report):
        kind = part.kinds[0].name if part.kinds else None
        yield from (record | {"kind": kind} for record in _of_one_kind(part))


def records(report: Report) -> list[dict[str, object]]:
    return [dict.fromkeys(_HEADER) | record for record in _records(report)]


def report(report: Report) -> str:
    return _table(_HEADER, _records(report))


def diff(diff: Diff) -> str:
    names = [field.name for field in fields(Change)]
    records = (
        {**{name: getattr(change, name) for name in names}, "path": " > ".join(change.path)}
        for change in diff.changes
    )
    return _table(names, records)
