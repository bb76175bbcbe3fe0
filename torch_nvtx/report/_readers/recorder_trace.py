"""Reads the built-in recorder's trace, as far as it is whole."""

from pathlib import Path
from typing import Any

from ..._errors import Error
from . import json_trace
from .source import FileContents


def _about(trace: json_trace.JsonTrace) -> dict[str, Any]:
    """Its key is searched for, since tools save keys in any order, and the file may be cut."""
    about = json_trace.value_after("otherData", trace.both_ends())
    return about if isinstance(about, dict) else {}


def is_mine(path: Path) -> bool:
    return _about(json_trace.JsonTrace(path)).get("recorder") == "torch_nvtx"


def read(path: Path, contents: FileContents) -> None:
    trace = json_trace.JsonTrace(path)
    version = _about(trace).get("format")
    if not isinstance(version, int | float):
        raise Error('its "format" is missing, or is not a number')
    if version != 1:
        raise Error("a newer torch_nvtx recorded it. Upgrade to read it.")
    reader = contents.profile.read_recorder_trace()
    try:
        trace.feed(reader, "the recorder", contents.advance)
    except json_trace.CutShort:
        contents.notes.append(
            f"{contents.name} is cut short. Its first {reader.count():,} events were read."
        )
    reader.finish()
