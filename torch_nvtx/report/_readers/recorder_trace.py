"""Reads the built-in recorder's trace, as far as it is whole."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._errors import Error
from . import json_trace
from .source import FileContents, mapped

_ABOUT_KEY = re.compile(rb'"otherData"\s*:\s*(?=\{)')
_MAX_ABOUT = 1 << 20


def _about(path: Path) -> dict[str, Any]:
    """Its key is searched for, since tools save keys in any order, and the file may be cut."""
    about: dict[str, Any] = {}
    with mapped(path) as content, suppress(ValueError, RecursionError):
        start = next((found.end() for found in _ABOUT_KEY.finditer(content)), None)
        if start is not None:
            text = content[start : start + _MAX_ABOUT].decode(errors="replace")
            about = json.JSONDecoder().raw_decode(text)[0]
    return about


def is_mine(path: Path) -> bool:
    is_too_large = path.stat().st_size > json_trace.MAX_BYTES
    return not is_too_large and _about(path).get("recorder") == "torch_nvtx"


def read(path: Path, contents: FileContents) -> None:
    version = _about(path).get("format")
    if not isinstance(version, int | float):
        raise Error('its "format" is missing, or is not a number')
    if version != 1:
        raise Error("a newer torch_nvtx recorded it. Upgrade to read it.")
    contents.from_recorder = True
    reader = contents.matcher.begin_trace(True)
    try:
        json_trace.JsonTrace(path).feed(reader, contents, "the recorder")
    except json_trace.CutShort:
        contents.notes.append(
            f"{contents.name} is cut short. Its first {reader.count():,} events were read."
        )
    json_trace.finish(reader, contents)
