"""Reads the built-in recorder's trace, a piece at a time and as far as it is whole."""

import io
import json
import mmap
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from ..._errors import Error
from . import facts
from .source import BATCH, FileContents, mapped

MAX_BYTES = 8 << 30
_PIECE = 1 << 20
_MAX_EVENT = 16 << 20

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_ABOUT_KEY = re.compile(rb'"otherData"\s*:\s*(?=\{)')
_BETWEEN = re.compile(r"[\s,]*")
_MARK, _RANGE = 34, 59  # nsys's event types
# Chrome's kinds of event that begin or end a range, are a whole one (X), or are a mark. The others,
# such as counters and flows, have no part in a report.
_KINDS = {"B", "E", "b", "e", "X", "i", "I", "n"}


class _CutShort(Exception):
    pass


def is_trace(content: mmap.mmap) -> bool:
    return _EVENTS_KEY.search(content) is not None


def _start_of_events(content: mmap.mmap) -> int:
    """Check who wrote the trace. Its keys are searched for, since tools save them in any order."""
    about: dict[str, Any] = {}
    if found := _ABOUT_KEY.search(content):
        with suppress(ValueError, RecursionError):
            text = content[found.end() : found.end() + _PIECE].decode(errors="replace")
            about = json.JSONDecoder().raw_decode(text)[0]
    events = _EVENTS_KEY.search(content)
    if events is None or about.get("recorder") != "torch_nvtx":
        raise Error(
            "it is neither a trace from torch_nvtx's recorder nor a report: "
            'it has no "otherData" that names the recorder'
        )
    if not isinstance(about.get("format"), int | float):
        raise Error('its "format" is missing, or is not a number')
    if about["format"] != 1:
        raise Error("a newer torch_nvtx recorded it. Upgrade to read it.")
    return events.end()


def _events(file: TextIO, size: int, contents: FileContents) -> Iterator[Any]:
    decode = json.JSONDecoder().raw_decode
    text, at, done = "", 0, 0
    while True:
        at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        try:
            event, at = decode(text, at)
        except (ValueError, RecursionError):
            if text.startswith("]", at):
                return
            more = file.read(_PIECE)
            if not more or len(text) - at > _MAX_EVENT:
                raise _CutShort from None
            text, at, done = text[at:] + more, 0, done + at
            contents.advance(done / size)
        else:
            yield event


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class _Pairing:
    """Joins beginnings to their ends, into the rows that an nsys export has."""

    def __init__(self, contents: FileContents) -> None:
        self._contents = contents
        self._rows: list[tuple[Any, ...]] = []
        self._domains: dict[tuple[int, str], int] = {}
        self._open: defaultdict[object, list[tuple[Any, ...]]] = defaultdict(list)

    def add(self, event: dict[str, Any]) -> None:
        kind, process, arguments = event["ph"], int(event["pid"]), event.get("args", {})
        thread = process << 24 | int(event.get("tid", 0))
        if kind == "M":
            if event["name"] == "category_name" and event["cat"] == facts.DOMAIN:
                self._contents.facts[process].add(arguments["name"])
            elif event["name"] == "thread_name" and arguments["name"].startswith("pt_autograd"):
                self._contents.matcher.name_autograd_thread(thread)
            return
        if kind not in _KINDS:
            return
        name = event.get("cat", "") if kind == "X" else event["cat"]
        time, domain = round(event["ts"] * 1000), self._domain(process, name)
        key = (process, event["id2"]["local"]) if kind in ("b", "e") else (thread, domain)
        if kind in ("E", "e"):
            if begun := self._open.get(key):
                start, *rest = begun.pop()
                self._append((_RANGE, start, time, *rest))
                if not begun and kind == "e":
                    del self._open[key]
            return
        payload = arguments.get("payload")
        is_whole = isinstance(payload, int | float) and 0 <= payload < 2**64 and payload % 1 == 0
        payload = int(payload) if is_whole else None
        fields = thread, domain, _bytes(event["name"]), int(arguments.get("category", 0)), payload
        if kind in ("B", "b"):
            self._open[key].append((time, *fields))
        elif kind == "X":
            self._append((_RANGE, time, round((event["ts"] + event["dur"]) * 1000), *fields))
        else:
            self._append((_MARK, time, None, *fields))

    def finish(self) -> None:
        for begun in self._open.values():
            self._rows += [(_RANGE, start, None, *rest) for start, *rest in begun]
        self._contents.matcher.add_events(self._rows)

    def _domain(self, process: int, name: str) -> int:
        number = self._domains.get((process, name))
        if number is None:
            number = self._domains[process, name] = len(self._domains) + 1 if name else 0
            self._contents.matcher.name_domains([(process << 24, number, _bytes(name))])
        return number

    def _append(self, row: tuple[Any, ...]) -> None:
        self._rows.append(row)
        if len(self._rows) == BATCH:
            self._contents.matcher.add_events(self._rows)
            self._rows = []


def read(path: Path, contents: FileContents) -> None:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise Error(
            f"it is larger than the limit of {MAX_BYTES >> 30} GiB. "
            "Record fewer steps, with --skip and --steps."
        )
    contents.from_recorder = True
    contents.matcher.begin_file(None)
    pairing, count = _Pairing(contents), 0
    with mapped(path) as content:
        start = _start_of_events(content)
    with path.open("rb") as raw, io.TextIOWrapper(raw, "utf-8", "replace") as file:
        raw.seek(start)
        try:
            for event in _events(file, size, contents):
                pairing.add(event)
                count += 1
        except _CutShort:
            contents.notes.append(f"{path} is cut short. Its first {count:,} events were read.")
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise Error(f"its event {count + 1:,} is not one that the recorder writes") from error
    pairing.finish()
