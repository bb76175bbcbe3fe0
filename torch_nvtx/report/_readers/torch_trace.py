"""Reads a trace of torch.profiler's, and copies the events of one."""

import errno
from pathlib import Path
from typing import Any, BinaryIO

from ..._errors import Error
from ..._wire.facts import Gap
from .._match import TORCH_TRACE_PROCESS
from . import json_trace
from .source import FileContents

_CUT_SHORT = (
    "it is cut short. torch.profiler writes events in no order, so a part would give wrong figures."
)
_MAX_RANK = 10**9
_KEPT_KEYS = ("schemaVersion", "deviceProperties", "displayTimeUnit", "baseTimeNanoseconds")


def _group_number(top_level: dict[str, Any], key: str) -> int | None:
    group = top_level.get("distributedInfo")
    value = group.get(key) if isinstance(group, dict) else None
    is_whole = isinstance(value, int | float) and 0 <= value < _MAX_RANK and value % 1 == 0
    return int(value) if is_whole and value is not None else None


def _device_name(top_level: dict[str, Any]) -> str | None:
    """If all are of one model."""
    devices = top_level.get("deviceProperties")
    listed = devices if isinstance(devices, list) else []
    names = {d["name"] for d in listed if isinstance(d, dict) and isinstance(d.get("name"), str)}
    return names.pop().encode(errors="replace").decode() if len(names) == 1 else None


def _overflow_warning(top_level: dict[str, Any]) -> str | None:
    """Kineto lists its own log under these keys."""
    log = str([top_level.get(key) for key in ("WARNING", "ERROR")])
    return next((text for text in ["Exceeded max GPU buffer"] if text in log), None)


def read(path: Path, contents: FileContents) -> None:
    trace, reader = json_trace.JsonTrace(path), contents.matcher.begin_trace(False)
    try:
        trace.feed(reader, contents, "torch.profiler")
    except json_trace.CutShort:
        raise Error(_CUT_SHORT) from None
    top_level = trace.top_level()
    if not json_trace.finish(reader, contents):
        raise Error("it is neither a trace from torch.profiler or torch_nvtx, nor a report")
    facts = contents.facts[TORCH_TRACE_PROCESS]
    if facts.rank is None:
        facts.rank = _group_number(top_level, "rank")
        facts.rank_count = _group_number(top_level, "world_size")
    contents.device_name = _device_name(top_level)
    if _overflow_warning(top_level):
        facts.gaps.add(Gap.GPU_WORK)
    if not facts.classes and facts.recording is None:
        contents.notes.append(
            "This trace names no layers. Record it inside torch_nvtx.emit_to_profiler(), or with "
            "with_stack=True. --ops shows its operators."
        )


def copy_events(path: Path, out: BinaryIO) -> dict[str, Any]:
    """Add them to a list that has begun. Return those of the other keys that hold no secret.

    torch.profiler writes the host's name into a trace, and whatever a library has given it.
    """
    trace, comma = json_trace.JsonTrace(path), b","
    try:
        for piece in filter(bytes.strip, trace.pieces()):
            out.writelines((comma, piece))
            comma = b""  # each later piece begins with one
    except json_trace.CutShort:
        raise OSError(errno.ENOSPC, "torch.profiler wrote only a part of it") from None
    top_level = trace.top_level()
    kept = {key: top_level[key] for key in _KEPT_KEYS if key in top_level}
    return kept | {"WARNING": list(filter(None, [_overflow_warning(top_level)]))}
