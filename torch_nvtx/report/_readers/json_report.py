"""The JSON form of a report, written and read."""

import dataclasses
import json
import math
import types
import typing
from functools import cache
from pathlib import Path
from typing import Any

from ..._errors import Error
from .._model import FORMAT, Rank, Report, Row

MAX_BYTES = 1 << 30


def dumps(record: Any) -> str:
    def fields(value: Any) -> dict[str, Any]:
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}

    return json.dumps({"format": FORMAT, **fields(record)}, default=fields) + "\n"


@cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


@cache
def _required(kind: Any) -> set[str]:
    fields = dataclasses.fields(kind)
    return {f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING}


def _checked(kind: Any, value: Any, where: str) -> Any:
    """Build the annotated type from plain JSON. Keys that it does not know are ignored."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _checked(options[0], value, where)
    if origin is list and isinstance(value, list):
        return [_checked(options[0], item, where) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _checked(options[1], item, where) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        # A key that was added in a later release has a default, which an older report gets.
        hints = _hints(kind).items()
        wanted = ((name, hint) for name, hint in hints if name in value or name in _required(kind))
        return kind(**{name: _checked(hint, value.get(name), name) for name, hint in wanted})
    if kind is bool and isinstance(value, bool):
        return value
    if kind is str and isinstance(value, str):
        return value.encode(errors="replace").decode()
    if kind is int and type(value) is float and value.is_integer():  # as some tools save them
        value = int(value)
    is_number = type(value) is int or (kind is float and type(value) is float)
    if kind in (int, float) and is_number and abs(value) < 2**127 and math.isfinite(value):
        return value
    if origin is typing.Literal and value in options:
        return value
    raise Error(f"it is a report whose {where!r} is missing or damaged")


def read(path: Path) -> Report:
    if path.stat().st_size > MAX_BYTES:
        raise Error(f"it is a report larger than the limit of {MAX_BYTES >> 30} GiB")
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Error(f"it is cut short, or not valid JSON ({error})") from error
    if not isinstance(data, dict) or "rows" not in data or "format" not in data:
        raise Error(
            "it is JSON, but neither a trace from torch.profiler or torch_nvtx, nor a report"
        )
    if _checked(int, data["format"], "format") > FORMAT:
        raise Error("a newer torch_nvtx wrote it. Upgrade to read it.")
    report: Report = _checked(Report, data, "report")
    _check_tree(report.ranks, report.rows)
    for kind in report.kinds:
        if len(report.kinds) > 1 or kind.ranks is not None:
            kind.rows = kind.rows or []
            _check_tree(kind.ranks or [], kind.rows)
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
