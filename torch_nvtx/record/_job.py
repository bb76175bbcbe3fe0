"""Follows the windows of a command while it runs."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from .._errors import Error
from . import _processes
from ._backends import Backend, Nsys
from ._plan import JobStatus, Plan, Request

_POLL_SECONDS = 0.1
# How long ranks that have not reached their loop are waited for. They may never.
_GRACE_SECONDS = 10.0
# Ranks that are further apart do not run in step with each other, as replicas of a server do not.
_MOST_STEPS_APART = 8
# A rank that only counted its steps needs a whole one to find their edges again.
_STEPS_OF_NOTICE = 3
_SECONDS_FOR_NSYS = 600.0


class JobEnded(Error):
    pass


class Job:
    """`ended` is set by the thread that waits for the command. All else runs on one other."""

    def __init__(self, backend: Backend, plan: Plan, path: Path, scratch: Path) -> None:
        self._backend, self._plan, self._path, self._scratch = backend, plan, path, scratch
        self.pid = 0
        self.ended = threading.Event()
        self._progress: dict[int, tuple[int, float]] = {}  # each process's steps, and since when
        self._longest_step = 0.0

    def statuses(self) -> list[JobStatus]:
        found, now = JobStatus.of_all(self._plan), time.monotonic()
        for status in found:
            steps, since = self._progress.setdefault(status.pid, (status.steps, now))
            if status.steps != steps:
                self._progress[status.pid] = status.steps, now
                self._longest_step = max(self._longest_step, now - since if steps else 0)
        return found

    def sleep(self, seconds: float = _POLL_SECONDS) -> None:
        if self.ended.wait(seconds):
            raise JobEnded("the job has ended")

    def _quiet_for(self, status: JobStatus) -> float:
        return time.monotonic() - self._progress[status.pid][1]

    def _is_awaited(self, status: JobStatus) -> bool:
        """A parent that tried the model once, and then started workers, never gets a window."""
        is_bystander = (
            status.local_size == 1
            and status.windows_opened == status.windows_closed
            and self._quiet_for(status) > _GRACE_SECONDS
        )
        return status.takes_part and not is_bystander and _processes.is_alive(status.pid)

    def _wait_for_ranks(
        self, is_done: Callable[[JobStatus], bool], check: Callable[[list[JobStatus]], None]
    ) -> None:
        first_done = None
        while True:
            found = self.statuses()
            if any(map(is_done, found)):
                first_done = first_done or time.monotonic()
                arrived = sum(each.takes_part or each.is_left_out for each in found)
                is_complete = arrived >= max(each.local_size for each in found)
                is_busy = any(self._is_awaited(each) and not is_done(each) for each in found)
                if not is_busy and (is_complete or time.monotonic() > first_done + _GRACE_SECONDS):
                    return
            check(found)
            self.sleep()

    def _wait_for_file(self, find: Callable[[], Path | None]) -> Path:
        """nsys writes its report a while after the window, and does not say when it is whole."""
        deadline, size = time.monotonic() + _SECONDS_FOR_NSYS, 0
        while time.monotonic() < deadline:
            if (path := find()) is not None:
                before, size = size, path.stat().st_size
                if not isinstance(self._backend, Nsys) or size == before > 0:
                    return path
            self.sleep(3 * _POLL_SECONDS)
        raise Error(f"nsys wrote no report in {_SECONDS_FOR_NSYS:.0f} s")

    def wait_for_first_window(self) -> None:
        """Until it has closed on every local rank. Raises JobEnded."""
        self._wait_for_ranks(lambda status: status.windows_closed > 0, lambda found: None)

    def wait_for_profile(self) -> None:
        self._wait_for_file(lambda: self._path if self._path.exists() else None)

    def record_window(self, count: int, patience: float) -> Path:
        """Have all local ranks record the same steps. Raises Error if they take none."""
        request, earlier = Request.of(self._plan), self._backend.windows_of(self._path)
        number, began = request.number + 1, time.monotonic()
        self._backend.prepare_window(self._path, number, self._scratch)
        request.is_being_made = True
        steps = [each.steps for each in self.statuses() if self._is_awaited(each)] or [0]
        request.first_step = (
            max(steps) + _STEPS_OF_NOTICE if max(steps) - min(steps) <= _MOST_STEPS_APART else 0
        )
        request.count, request.is_cancelled, request.number = count, False, number
        request.is_being_made = False

        def check_progress(found: list[JobStatus]) -> None:
            quiet = min([time.monotonic() - began, *map(self._quiet_for, found)])
            if quiet > max(patience, 3 * self._longest_step):
                request.is_cancelled = True
                taken = max((each.steps for each in found), default=0)
                raise Error(
                    f"the job took no step in {quiet:.0f} s, and has taken {taken:,} in all. "
                    "If it is still starting or its steps are slow, raise --wait."
                )

        def new_window() -> Path | None:
            return next(
                (p for p in self._backend.windows_of(self._path)[::-1] if p not in earlier), None
            )

        self._wait_for_ranks(lambda status: status.request_done == number, check_progress)
        return self._wait_for_file(new_window)

    def end(self) -> None:
        is_nsys = isinstance(self._backend, Nsys)
        if root := _processes.command_under_nsys(self.pid) if is_nsys else self.pid:
            _processes.end_tree(root)
