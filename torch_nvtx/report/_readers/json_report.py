"""Reads a stored JSON report. A key that an earlier release did not write gets its default."""

import json
from pathlib import Path

from ..._errors import Error
from .._model import FORMAT, Rank, Report, Row

MAX_BYTES = 1 << 30


def _decoded(text: str) -> Report:
    import msgspec  # slow to import, and often not needed

    try:
        keys = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        if "rows" not in keys or "format" not in keys:
            raise Error(
                "it is JSON, but neither a trace from torch.profiler or torch_nvtx, nor a report"
            )
        # Not strict, since some tools save whole numbers with a point.
        if msgspec.json.decode(keys["format"], type=int, strict=False) > FORMAT:
            raise Error("a newer torch_nvtx wrote it. Upgrade to read it.")
        return msgspec.json.decode(text, type=Report, strict=False)
    except msgspec.ValidationError as error:
        raise Error(f"it is a damaged report: {error}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise Error(f"it is cut short, or not valid JSON ({error})") from error


def read(path: Path) -> Report:
    if path.stat().st_size > MAX_BYTES:
        raise Error(f"it is a report larger than the limit of {MAX_BYTES >> 30} GiB")
    content = path.read_bytes()
    report = _decoded(content.decode(json.detect_encoding(content), "replace"))
    _check_tree(report.ranks, report.rows)
    for kind in report.kinds:
        if len(report.kinds) > 1 or kind.ranks is not None:
            kind.rows = kind.rows or []
            _check_tree(kind.ranks or [], kind.rows)
            if not {rank.rank for rank in kind.ranks or ()} <= {rank.rank for rank in report.ranks}:
                raise Error(f"it is a report whose kind {kind.name!r} has an unknown rank")
    for each in (each for rank in report.ranks for each in rank.collectives or ()):
        if (
            not 0
            < len(each.end_ns)
            == len(each.time_ns)
            == len(each.critical_ns)
            == len(each.kinds)
        ):
            raise Error("it is a report whose collectives are damaged")
    return report


def _check_tree(ranks: list[Rank], rows: list[Row]) -> None:
    numbers = {rank.rank for rank in ranks}
    seen: dict[int, int] = {}
    for row in rows:
        is_placed = row.parent is None or seen.get(row.parent) == row.rank
        if row.id in seen or row.rank not in numbers or not is_placed:
            raise Error(f"it is a report whose row {row.id} has no place in the tree")
        seen[row.id] = row.rank
    if not ranks:
        raise Error("it is a report with no ranks")
