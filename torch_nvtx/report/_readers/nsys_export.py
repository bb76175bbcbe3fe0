"""Reads the SQLite export of an nsys report. It touches no table that holds the environment."""

import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from ..._errors import Error
from .._text import without_folders
from .source import MAX_EVENTS, FileContents

_BATCH = 500  # rows; with more at a time, Python's garbage collector runs over them
_NVTX, _LAUNCHES = "NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_RUNTIME"
_GRAPH_NODES = "CUDA_GRAPH_NODE_EVENTS"
_COPY_NAME = """CASE {copyKind} WHEN 1 THEN '[copy host to device]'
    WHEN 2 THEN '[copy device to host]' WHEN 8 THEN '[copy on device]' ELSE '[copy]' END"""
_WORK_NAMES = {
    "CUPTI_ACTIVITY_KIND_KERNEL": "coalesce({demangledName}, {shortName})",
    "CUPTI_ACTIVITY_KIND_MEMCPY": _COPY_NAME,
    "CUPTI_ACTIVITY_KIND_MEMSET": "'[memset]'",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": "'[graph replay]'",
}
_LOSS = re.compile("lost|dropped|missing|incomplete|overflow|not all", re.IGNORECASE)
_MOST_WARNINGS = 5


class _Optional(dict[str, str]):
    """For str.format_map: a column's name, or NULL if the table lacks it."""

    def __missing__(self, column: str) -> str:
        return "NULL"


class _Export:
    def __init__(self, database: sqlite3.Connection, contents: FileContents) -> None:
        self._database, self._contents = database, contents
        database.text_factory = bytes  # the C++ takes bytes, and they may not be UTF-8
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self._tables = {name.decode(errors="replace") for (name,) in names}
        if self._tables.isdisjoint({"StringIds", _NVTX, *_WORK_NAMES}):
            raise Error("it is an SQLite database, but not an export from Nsight Systems")
        large = self._tables.intersection(
            {"StringIds", _NVTX, _LAUNCHES, _GRAPH_NODES, *_WORK_NAMES}
        )
        self._size = sum(self._number(table, "max(rowid)") or 0 for table in large)
        self._done = 0
        if self._size > MAX_EVENTS:
            raise Error(
                f"it has {self._size:,} events, and the limit is {MAX_EVENTS:,}. "
                "Record fewer steps, with --skip and --steps."
            )

    def _select(self, table: str, columns: str, rest: str = "") -> sqlite3.Cursor:
        """nsys leaves empty tables out. Columns in braces may be missing too."""
        if table not in self._tables:
            return self._database.execute("SELECT 1 WHERE 0")
        described = self._database.execute(f"PRAGMA table_info({table})")
        names = [row[1].decode(errors="replace") for row in described]
        columns = columns.format_map(_Optional(zip(names, names, strict=True)))
        return self._database.execute(f"SELECT {columns} FROM {table} {rest}")

    def _number(self, table: str, expression: str) -> int | None:
        (number,) = self._select(table, expression).fetchone() or (None,)
        return number if isinstance(number, int) else None

    def _feed(self, rows: sqlite3.Cursor, take: Callable[..., None], *more: object) -> None:
        while batch := rows.fetchmany(_BATCH):
            take(batch, *more)
            self._done += len(batch)
            self._contents.advance(min(self._done / max(self._size, 1), 1))

    def read(self) -> None:
        matcher = self._contents.matcher
        matcher.begin_file(self._number("ANALYSIS_DETAILS", "max({duration})"))
        self._feed(self._select("StringIds", "id, value"), matcher.add_strings)
        self._read_names()
        self._read_warnings()
        columns = (
            "eventType, start, end, globalTid, {domainId}, coalesce({text}, {textId}), "
            "{category}, {uint64Value}"
        )
        self._feed(
            self._select(_NVTX, columns, "WHERE eventType IN (34, 59, 60)"), matcher.add_events
        )
        calls = self._select(_LAUNCHES, "globalTid, correlationId, start, {end}, {nameId}")
        self._feed(calls, matcher.add_launches)
        nodes = "globalTid, start, graphNodeId, {originalGraphNodeId}"
        self._feed(self._select(_GRAPH_NODES, nodes), matcher.add_graph_nodes)
        for table, name in _WORK_NAMES.items():
            columns = f"globalPid, correlationId, start, end, {name}, {{graphNodeId}}, "
            rows = self._select(table, f"{columns}{{deviceId}}, {{streamId}}")
            self._feed(rows, matcher.add_work, "_MEM" in table)

    def _read_warnings(self) -> None:
        """Only those of lost events. The others are about what was not traced, or hold paths."""
        rows = self._select("DIAGNOSTIC_EVENT", "CAST(text AS BLOB)", "WHERE severity IN (2, 3)")
        warnings: dict[str, str] = {}  # each process gives the same ones, with its own numbers
        for (raw,) in rows:
            text = " ".join((raw or b"").decode(errors="replace").split())
            if text.startswith("Not all NVTX events"):
                self._contents.may_lack_ranges = True
            elif _LOSS.search(text):
                warnings.setdefault(re.sub(r"\d+", "", text), without_folders(text)[:300])
        self._contents.notes += (
            f"Warning: nsys says: {text}" for text in list(warnings.values())[:_MOST_WARNINGS]
        )

    def _read_names(self) -> None:
        matcher = self._contents.matcher
        # A process numbers its devices for itself, so only a name that all share is sure.
        models = self._select("TARGET_INFO_GPU", "DISTINCT CAST({name} AS BLOB)").fetchmany(2)
        if len(models) == 1 and models[0][0]:
            self._contents.device_name = models[0][0].decode(errors="replace")
        has_strings = "StringIds" in self._tables
        if has_strings:
            rest = "JOIN StringIds ON id = nameId WHERE value GLOB 'pt_autograd*'"
            for (thread,) in self._select("ThreadNames", "CAST(ifnull(globalTid, 0) AS INT)", rest):
                matcher.name_autograd_thread(thread)
        listed = "(SELECT value FROM StringIds WHERE id = {textId})" if has_strings else "NULL"
        columns = (
            "eventType, CAST(ifnull(globalTid, 0) AS INT), {domainId}, "
            f"CAST(coalesce({{text}}, {listed}, '') AS BLOB), {{category}}"
        )
        rows = self._select(_NVTX, columns, "WHERE eventType IN (33, 75) ORDER BY start").fetchall()
        matcher.name_domains([row[1:4] for row in rows if row[0] == 75])
        matcher.name_categories([row[1:] for row in rows if row[0] == 33])
        self._contents.take_facts()


def read(path: Path, contents: FileContents) -> None:
    # As immutable, SQLite takes no lock and writes no journal beside the file.
    address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            _Export(database, contents).read()
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise Error(f"it is cut short or damaged ({error}). Copy or export it again.") from error
