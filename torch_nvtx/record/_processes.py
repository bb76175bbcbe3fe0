"""Finds and ends the processes of the command."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# How long a job has to end by itself, as by saving a checkpoint, before it is killed.
_SECONDS_TO_END = 30


class _Process(NamedTuple):
    parent: int
    session: int
    began: bytes  # tells it from a later process with the same id


def _read(pid: int) -> _Process | None:
    with suppress(OSError, ValueError):
        state, parent, _, session, *rest = (
            Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        )
        return None if state == b"Z" else _Process(int(parent), int(session), rest[15])
    return None


def _all() -> dict[int, _Process]:
    pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return {pid: found for pid in pids if (found := _read(pid)) is not None}


def is_alive(pid: int) -> bool:
    return _read(pid) is not None


def command_under_nsys(nsys: int) -> int | None:
    """nsys starts the command through a launcher, as the leader of a new session."""
    found = _all()
    leaders = (pid for pid, each in found.items() if each.session == pid and each.parent in found)
    return next((pid for pid in leaders if found[found[pid].parent].parent == nsys), None)


def end_tree(root: int) -> None:
    """Ask a process to end, and then those below it that it has left behind."""
    found, tree = _all(), [root]
    for parent in tree:  # grows meanwhile
        tree += [pid for pid, each in found.items() if each.parent == parent]
    began = {pid: found[pid].began for pid in tree if pid in found}
    asked: set[int] = set()
    deadline = time.monotonic() + _SECONDS_TO_END
    while alive := {pid: now for pid in began if (now := _read(pid)) and now.began == began[pid]}:
        is_late = time.monotonic() > deadline
        for pid, process in alive.items():
            # A launcher passes the signal on itself, and a shell does not.
            if is_late or (pid not in asked and process.parent not in alive):
                asked.add(pid)
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL if is_late else signal.SIGTERM)
        time.sleep(0.05)
