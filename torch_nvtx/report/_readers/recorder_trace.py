"""Reads the built-in recorder's trace, a piece at a time and as far as it is whole."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from ..._errors import Error
from . import facts
from .source import BATCH, Sink

MAX_BYTES = 8 << 30
_PIECE = 1 << 20
_MAX_EVENT = 16 << 20

_HEADER = re.compile(r'\s*(\{.*?"traceEvents"\s*:\s*\[)', re.DOTALL)
_BETWEEN = re.compile(r"[\s,]*")
_MARK, _RANGE = 34, 59  # nsys's event types


class _CutShort(Exception):
    pass


def _check_header(text: str) -> int:
    """Return where the events start."""
    found = _HEADER.match(text)
    try:
        about = json.loads(found[1] + "]}")["otherData"] if found else None
    except (ValueError, KeyError, RecursionError):
        about = None
    if not found or not isinstance(about, dict) or about.get("recorder") != "torch_nvtx":
        raise Error(
            "it is neither a trace from torch_nvtx's recorder nor a report: "
            'no "otherData" that names the recorder comes before its "traceEvents"'
        )
    if about.get("format") != 1:
        raise Error("a newer torch_nvtx recorded it. Upgrade to read it.")
    return found.end()


def _events(file: TextIO, size: int, sink: Sink) -> Iterator[Any]:
    decode = json.JSONDecoder().raw_decode
    text = file.read(_PIECE)
    at, done = _check_header(text), 0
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
            sink.advance(done / size)
        else:
            yield event


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class _Pairing:
    """Joins beginnings to their ends, into the rows that an nsys export has."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._rows: list[tuple[Any, ...]] = []
        self._domains: dict[tuple[int, str], int] = {}
        self._open: defaultdict[object, list[tuple[Any, ...]]] = defaultdict(list)

    def add(self, event: dict[str, Any]) -> None:
        kind, process, arguments = event["ph"], int(event["pid"]), event.get("args", {})
        thread = process << 24 | int(event.get("tid", 0))
        if kind == "M":
            if event["name"] == "category_name" and event["cat"] == facts.DOMAIN:
                self._sink.facts[process].add(arguments["name"])
            elif event["name"] == "thread_name" and arguments["name"].startswith("pt_autograd"):
                self._sink.matcher.name_autograd_thread(thread)
            return
        time, domain = round(event["ts"] * 1000), self._domain(process, event["cat"])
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
        else:
            self._append((_MARK, time, None, *fields))

    def finish(self) -> None:
        for begun in self._open.values():
            self._rows += [(_RANGE, start, None, *rest) for start, *rest in begun]
        self._sink.matcher.add_events(self._rows)

    def _domain(self, process: int, name: str) -> int:
        number = self._domains.get((process, name))
        if number is None:
            number = self._domains[process, name] = len(self._domains) + 1 if name else 0
            self._sink.matcher.name_domains([(process << 24, number, _bytes(name))])
        return number

    def _append(self, row: tuple[Any, ...]) -> None:
        self._rows.append(row)
        if len(self._rows) == BATCH:
            self._sink.matcher.add_events(self._rows)
            self._rows = []


def read(path: Path, sink: Sink) -> None:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise Error(
            f"it is larger than the limit of {MAX_BYTES >> 30} GiB. "
            "Record fewer steps, with --skip and --steps."
        )
    sink.is_recorders = True
    sink.matcher.begin_file(None)
    pairing, count = _Pairing(sink), 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        try:
            for event in _events(file, size, sink):
                pairing.add(event)
                count += 1
        except _CutShort:
            sink.notes.append(f"{path} is cut short. Its first {count:,} events were read.")
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise Error(f"its event {count + 1:,} is not one that the recorder writes") from error
    pairing.finish()
