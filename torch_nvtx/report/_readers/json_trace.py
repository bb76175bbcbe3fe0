"""What the recorder's traces and torch.profiler's share: Chrome's JSON, read a piece at a time."""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._errors import Error
from .._events import BadEvent, TraceReader

MAX_BYTES = 8 << 30
_PIECE = 1 << 18
_MAX_TOP_LEVEL = 64 << 20
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BARE_LIST = re.compile(rb"(\xef\xbb\xbf)?\s*\[")


class CutShort(Exception):
    """The file ends before its JSON does."""


def start_of_events(path: Path) -> int | None:
    """The place after the bracket with which their list opens. None if the file is no trace."""
    with path.open("rb") as file:
        head = file.read(1 << 16)
        while not (found := _BARE_LIST.match(head) or _EVENTS_KEY.search(head)):
            if len(head) >= _MAX_TOP_LEVEL or not (more := file.read(3 * len(head))):
                return None
            head += more
    return found.end()


def value_after(key: str, text: str) -> Any:
    """That of the first such key, however broken the JSON around it is. None if there is none."""
    for found in re.finditer(rf'"{key}"\s*:\s*', text):
        with suppress(ValueError, RecursionError):
            return json.JSONDecoder(strict=False).raw_decode(text, found.end())[0]
    return None


class JsonTrace:
    def __init__(self, path: Path) -> None:
        self._path, self._size = path, path.stat().st_size
        if self._size > MAX_BYTES:
            raise Error(
                f"it is larger than the limit of {MAX_BYTES >> 30} GiB. "
                "Record fewer steps, with --skip and --steps."
            )
        if (start := start_of_events(path)) is None:
            raise Error('it has no "traceEvents"')
        self.start = self.end = start  # of the text between the list's brackets

    def feed(
        self, reader: TraceReader, writer: str, advance: Callable[[float], None] | None = None
    ) -> None:
        """Raises CutShort."""
        with self._path.open("rb") as file:
            file.seek(self.start)
            try:
                # What is left over is parsed again, so a long event gets ever longer pieces.
                while not reader.add(piece := file.read(max(_PIECE, file.tell() - self.end))):
                    if not piece:
                        raise CutShort
                    self.end = self.start + reader.length()
                    if advance is not None:
                        advance(self.end / self._size)
            except BadEvent as error:
                number = reader.count() + 1
                raise Error(f"its event {number:,} is not one that {writer} writes") from error
        self.end = self.start + reader.length()

    def _text(self, tail_from: int) -> str:
        with self._path.open("rb") as file:
            head = file.read(self.start)
            file.seek(max(tail_from, self.start))
            return (head + file.read()).decode("utf-8-sig", "replace")

    def both_ends(self) -> str:
        """What is before the events, and the last megabyte."""
        return self._text(self._size - (1 << 20))

    def top_level(self, keys: Collection[str]) -> dict[str, Any]:
        """These keys, once the events have been gone through. The others may hold secrets."""
        if self._size - self.end > _MAX_TOP_LEVEL:
            raise Error(f"it holds more than the limit of {_MAX_TOP_LEVEL >> 20} MiB beside events")
        text = self._text(self.end).strip()
        if text.startswith("["):
            if not re.fullmatch(r"\[\s*\]", text):
                raise Error("it is damaged: more follows its list of events")
            return {}
        try:
            found = json.loads(text, strict=False)
        except (ValueError, RecursionError):
            # Kineto copies what a script gives it into the file, whether that is JSON or not.
            tail = text[len(self._text(self._size)) :]
            if not text.endswith("}") or tail.count("}") <= tail.count("{"):
                raise CutShort from None
            found = {key: value_after(key, text) for key in keys}
        return {key: found[key] for key in keys if found.get(key) is not None}
