"""Finds and ends the processes of the command."""

import os
import time
from contextlib import suppress

import psutil

# How long a job has to end by itself, as by saving a checkpoint, before it is killed.
_SECONDS_TO_END = 30


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        return _runs(psutil.Process(pid))
    return False


def is_apart_from_us(pid: int) -> bool:
    """Whether it runs, and is neither this process nor one below it."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return _runs(process) and psutil.Process() not in (process, *process.parents())
    return False


def command_under_nsys(nsys: int) -> int | None:
    """nsys starts the command through a launcher, as the leader of a new session."""
    with suppress(psutil.Error, ProcessLookupError):
        below = (
            each for launcher in psutil.Process(nsys).children() for each in launcher.children()
        )
        return next((each.pid for each in below if os.getsid(each.pid) == each.pid), None)
    return None


def variable_of(pid: int, name: str) -> str | None:
    with suppress(psutil.Error):
        return psutil.Process(pid).environ().get(name)
    return None


def end_tree(root: int) -> bool:
    """Ask a process to end, and then those below it that it has left behind.

    Returns False if it had ended already.
    """
    try:
        tree = [top := psutil.Process(root), *top.children(recursive=True)]
    except psutil.Error:
        return False
    asked: set[int] = set()
    deadline = time.monotonic() + _SECONDS_TO_END
    while alive := {each.pid: each for each in tree if _runs(each)}:
        for pid, process in alive.items():
            with suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                # A launcher passes the signal on itself, and a shell does not.
                elif pid not in asked and process.ppid() not in alive:
                    process.terminate()
                    asked.add(pid)
        time.sleep(0.05)
    return root in asked
