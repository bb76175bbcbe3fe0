"""Reads what a profiler recorded, plainly and without the code under test."""

import json
import mmap
import os
import re
import sqlite3
from collections import defaultdict
from contextlib import closing, contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Event:
    kind: str  # "pushed", "started" or "mark"
    domain: str
    name: str
    start: int
    end: int | None
    process: int
    thread: int
    payload: object = None
    details: dict = field(default_factory=dict)


class Trace:
    def __init__(self, events=()):
        self.events = sorted(events, key=lambda event: event.start)

    def ranges(self, domain=None, name=None):
        return [e for e in self._select(domain, name) if e.kind != "mark"]

    def marks(self, domain=None, name=None):
        return [e for e in self._select(domain, name) if e.kind == "mark"]

    def names(self, domain):
        return [event.name for event in self.ranges(domain)]

    def one(self, domain, name):
        (event,) = self._select(domain, name)
        return event

    def around(self, event, *domains):
        """The ranges on the event's thread that hold it, outermost first."""
        return [
            other
            for other in self.events
            if other is not event
            and other.kind == "pushed"
            and other.thread == event.thread
            and (not domains or other.domain in domains)
            and other.start <= event.start
            and (other.end is None or other.end >= (event.end or event.start))
        ]

    def path(self, event, *domains):
        return [other.name for other in self.around(event, *domains)]

    def unclosed(self):
        return [event.name for event in self.ranges() if event.end is None]

    def _select(self, domain, name):
        return [e for e in self.events if domain in (None, e.domain) and name in (None, e.name)]


def _paired(items):
    events, begun = [], defaultdict(list)
    for item in items:
        phase = item["ph"]
        if phase == "M":
            continue
        time, details = round(item["ts"] * 1000), item.get("args", {})
        key = item["pid"], item["id2"]["local"] if phase in "be" else (item["tid"], item["cat"])
        if phase in "Ee":
            begun[key].pop().end = time
            continue
        kind = {"B": "pushed", "b": "started", "i": "mark"}[phase]
        place = item["pid"], item["tid"]
        event = Event(
            kind, item["cat"], item["name"], time, None, *place, details.get("payload"), details
        )
        events.append(event)
        if phase != "i":
            begun[key].append(event)
    return events


def from_recorder(folder):
    files = (json.loads(path.read_bytes()) for path in folder.glob("torch_nvtx-*.json"))
    return Trace(event for file in files for event in _paired(file["traceEvents"]))


def from_nsys(export):
    with closing(sqlite3.connect(export)) as database:
        (duration,) = database.execute("SELECT duration FROM ANALYSIS_DETAILS").fetchone()
        rows = database.execute(
            "SELECT eventType, globalTid, domainId, ifnull(text, value), start, end,"
            " coalesce(uint64Value, int64Value, doubleValue), category, color"
            " FROM NVTX_EVENTS LEFT JOIN StringIds ON textId = id"
        ).fetchall()
    domains = {
        (thread >> 24, number): text for kind, thread, number, text, *_ in rows if kind == 75
    }
    kinds, events = {34: "mark", 59: "pushed", 60: "started"}, []
    for kind, thread, number, text, start, end, payload, category, color in rows:
        if kind in kinds:
            domain = domains.get((thread >> 24, number), "")
            times = start, end if end is not None and end <= duration else None
            place = thread >> 24 & 0xFFFFFF, thread & 0xFFFFFF
            details = {"category": category, "color": color, "globalTid": thread}
            events.append(Event(kinds[kind], domain, text, *times, *place, payload, details))
    return Trace(events)


def lines_with(path, text):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.findall(b"\n({" + text + b".*)", content)


@contextmanager
def new_items(folder):
    """Follows this process's own trace, which has one event on each line."""
    import torch_nvtx

    path = folder / f"torch_nvtx-{os.getpid()}.json"
    torch_nvtx.mark("begin", domain="tests")
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - (1 << 20), 0))
        offset = file.tell() + file.read().rindex(b"\n]}")
    yield (items := [])
    with path.open("rb") as file:
        file.seek(offset)
        items += json.loads(b"[0" + file.read().rstrip()[:-1])[1:]


@contextmanager
def live(folder):
    trace = Trace()
    with new_items(folder) as items:
        yield trace
    trace.events = Trace(_paired(items)).events
    assert trace.unclosed() == []
