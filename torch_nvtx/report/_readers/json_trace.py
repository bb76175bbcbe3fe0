"""What the recorder's traces and torch.profiler's share: Chrome's JSON, read a piece at a time."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from ..._errors import Error
from .._match import BadEvent, TraceReader, find_cut
from .source import FileContents, mapped

MAX_BYTES = 8 << 30
_PIECE = 1 << 18
_MAX_EVENT = 16 << 20
_MAX_TOP_LEVEL = 64 << 20
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')

# The keys that csrc/python/report_*_trace.cpp read. The parser skips the others, which are most.
_Arguments = TypedDict(
    "_Arguments",
    {
        "name": Any,
        "category": Any,
        "payload": Any,
        "finished": Any,
        "correlation": Any,
        "device": Any,
        "inDevice": Any,
        "stream": Any,
        "Sequence number": Any,
        "Fwd thread id": Any,
        "Input Dims": Any,
        "Input Strides": Any,
        "Input type": Any,
        "Concrete Inputs": Any,
        "Bytes": Any,
        "Total Allocated": Any,
        "Addr": Any,
        "Device Type": Any,
        "Device Id": Any,
    },
    total=False,
)


class _Event(TypedDict, total=False):
    ph: Any
    cat: Any
    name: Any
    pid: Any
    tid: Any
    ts: Any
    dur: Any
    id2: Any
    args: _Arguments | None


@cache
def _parser() -> Callable[[str], list[Any]]:
    try:
        import msgspec
    except ImportError:  # installed with --no-deps, as on a GPU machine with no network
        return json.loads
    return msgspec.json.Decoder(list[_Event]).decode


class CutShort(Exception):
    """The file ends inside its list of events."""


def is_mine(path: Path) -> bool:
    if path.stat().st_size > MAX_BYTES:  # refused unread, whatever it is
        return True
    with mapped(path) as content:
        return _EVENTS_KEY.search(content) is not None


class JsonTrace:
    def __init__(self, path: Path) -> None:
        self._path, self._size = path, path.stat().st_size
        if self._size > MAX_BYTES:
            raise Error(
                f"it is larger than the limit of {MAX_BYTES >> 30} GiB. "
                "Record fewer steps, with --skip and --steps."
            )
        with mapped(path) as content:
            found = _EVENTS_KEY.search(content)
            if found is None:
                raise Error('it has no "traceEvents"')
            self._start = self._end = found.end()
            del found  # which would keep the map from closing

    def pieces(self) -> Iterator[bytes]:
        """The text between the list's brackets, cut after whole events. Raises CutShort."""
        self._end = self._start
        with self._path.open("rb") as file:
            file.seek(self._start)
            text = b""
            while (more := file.read(max(_PIECE, len(text)))) and len(text) <= _MAX_EVENT:
                text += more
                items_end, array_end = find_cut(text)
                self._end += items_end
                yield text[:items_end]
                if array_end:
                    return
                text = text[items_end:]
        raise CutShort

    def feed(self, reader: TraceReader, contents: FileContents, writer: str) -> None:
        for piece in self.pieces():
            events = piece.decode(errors="replace").lstrip().removeprefix(",")
            try:
                reader.add(_parser()(f"[{events}]"))
            except BadEvent as error:
                number = reader.count() + 1
                raise Error(f"its event {number:,} is not one that {writer} writes") from error
            except (ValueError, RecursionError) as error:
                where = f"between byte {self._end - len(piece):,} and {self._end:,}"
                raise Error(f"it is damaged: {where}, it is no JSON list of events") from error
            contents.advance(self._end / self._size)

    def top_level(self) -> dict[str, Any]:
        """All but the events, once they have been gone through. It may hold secrets."""
        if self._start + self._size - self._end > _MAX_TOP_LEVEL:
            raise Error(f"it holds more than the limit of {_MAX_TOP_LEVEL >> 20} MiB beside events")
        with mapped(self._path) as content:
            text = content[: self._start] + content[self._end :]
        try:
            # Kineto copies what a script gives it into the file, control characters and all.
            found: dict[str, Any] = json.loads(text.decode("utf-8-sig", "replace"), strict=False)
        except (ValueError, RecursionError) as error:
            raise Error("it is cut short, or what is around its events is not JSON") from error
        return found


def finish(reader: TraceReader, contents: FileContents) -> bool:
    """False if none of the events was of the reader's format."""
    is_known = reader.finish()
    contents.take_facts()
    return is_known
