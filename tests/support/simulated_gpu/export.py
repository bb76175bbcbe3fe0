"""Turns the simulation's marks into the rows that nsys's tracing of CUDA would give."""

import sqlite3
from collections import defaultdict
from contextlib import closing

from support import recording

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_WAIT, _LAUNCH = 10**6, 10**6 + 1
_LAST_COLUMN = {"KERNEL": "demangledName", "MEMCPY": "copyKind", "MEMSET": "value"}


def add_gpu_tables(path, traces_nodes):
    """With `traces_nodes`, a replayed graph has a row for each kernel, and else one for all."""
    tables, launches, replays, free_at = defaultdict(list), {}, {}, {}
    names = {"cudaStreamSynchronize": _WAIT, "cudaLaunchKernel": _LAUNCH}
    for mark in recording.from_nsys(path).marks("simulated GPU"):
        process, thread = mark.details["globalTid"] >> 24 << 24, mark.details["globalTid"]
        what, *fields = mark.name.split("\t")
        if what == "wait":
            call = {"start": mark.start - int(fields[0]), "end": mark.start, "globalTid": thread}
            launches[thread, mark.start] = call | {"correlationId": None, "nameId": _WAIT}
            continue
        if what == "node":
            node, original = map(int, fields)
            row = {"start": mark.start, "globalTid": thread, "graphNodeId": node}
            tables["CUDA_GRAPH_NODE_EVENTS"].append(row | {"originalGraphNodeId": original or None})
            continue
        table, *numbers, name = fields
        launch, device, stream, node, delay, length = map(int, numbers)
        call = {"start": mark.start, "globalTid": thread, "correlationId": launch}
        call |= {"end": mark.start, "nameId": _LAUNCH}
        launches.setdefault((process, launch), call)
        # The mark's time is a moment after the one that the delay counts from.
        start = max(mark.start + delay, free_at.get((process, stream), 0))
        free_at[process, stream] = start + length
        row = {"start": start, "end": start + length, "globalPid": process}
        row |= {"correlationId": launch, "deviceId": device, "streamId": stream}
        if node and not traces_nodes:
            replays.setdefault((process, launch), row)["end"] = row["end"]
        else:
            value = names.setdefault(name, _WAIT + len(names)) if table == "KERNEL" else int(name)
            last = {_LAST_COLUMN[table]: value}
            tables[_ACTIVITY + table].append(row | {"graphNodeId": node or None} | last)
    tables[_ACTIVITY + "RUNTIME"] = list(launches.values())
    tables[_ACTIVITY + "GRAPH_TRACE"] = list(replays.values())
    if not traces_nodes:
        tables.pop("CUDA_GRAPH_NODE_EVENTS", None)

    with closing(sqlite3.connect(path)) as database, database:
        database.executemany("INSERT INTO StringIds (value, id) VALUES (?, ?)", names.items())
        for table, rows in tables.items():
            if rows:
                database.execute(f"CREATE TABLE {table} ({', '.join(rows[0])})")
                slots = ", ".join(f":{column}" for column in rows[0])
                database.executemany(f"INSERT INTO {table} VALUES ({slots})", rows)
