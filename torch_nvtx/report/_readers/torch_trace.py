"""Reads a trace of torch.profiler's, and copies the events of one."""

import errno
import hashlib
import sys
from pathlib import Path
from typing import Any, BinaryIO

from ..._errors import Error
from ..._wire.facts import Gap
from .._events import BadProfile, TraceReader
from . import json_trace
from .source import FileContents

_CUT_SHORT = (
    "it is cut short. torch.profiler writes events in no order, so a part would give wrong figures."
)
_MAX_RANK = 10**9
_LOG_KEYS = ("WARNING", "ERROR")
_READ_KEYS = ("distributedInfo", "deviceProperties", "host_name", *_LOG_KEYS)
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
    log = str([top_level.get(key) for key in _LOG_KEYS])
    return next((text for text in ["Exceeded max GPU buffer"] if text in log), None)


def read(path: Path, contents: FileContents) -> None:
    trace = json_trace.JsonTrace(path)
    reader = contents.profile.read_torch_trace(["torch", "torch_nvtx", *sys.stdlib_module_names])
    try:
        trace.feed(reader, "torch.profiler", contents.advance)
        top_level = trace.top_level(_READ_KEYS)
    except json_trace.CutShort:
        raise Error(_CUT_SHORT) from None
    if not reader.finish():
        raise Error("it is neither a trace from torch.profiler or torch_nvtx, nor a report")
    contents.rank = _group_number(top_level, "rank")
    contents.rank_count = _group_number(top_level, "world_size")
    contents.device_name = _device_name(top_level)
    contents.host = hashlib.sha256(ascii(top_level.get("host_name")).encode()).digest()
    if _overflow_warning(top_level):
        contents.gaps.add(Gap.GPU_WORK)


def copy_events(path: Path, out: BinaryIO) -> dict[str, Any]:
    """Add them to a list that has begun. Return those of the other keys that hold no secret.

    torch.profiler writes the host's name into a trace, and whatever a library has given it.
    """
    trace, reader = json_trace.JsonTrace(path), TraceReader()
    try:
        trace.feed(reader, "torch.profiler")
        top_level = trace.top_level((*_KEPT_KEYS, *_LOG_KEYS))
    except json_trace.CutShort:
        raise OSError(errno.ENOSPC, "torch.profiler wrote only a part of it") from None
    except BadProfile as error:
        raise Error(f"torch.profiler's trace cannot be read: {error}") from error
    with path.open("rb") as file:
        file.seek(trace.start)
        out.write(b"," if reader.count() else b"")
        while piece := file.read(min(trace.end - file.tell(), 1 << 20)):
            out.write(piece)
    kept = {key: top_level[key] for key in _KEPT_KEYS if key in top_level}
    return kept | {"WARNING": list(filter(None, [_overflow_warning(top_level)]))}
