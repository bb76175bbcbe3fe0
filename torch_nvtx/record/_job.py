"""Follows the windows of a command while it runs."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from .._errors import Error
from . import _processes
from ._allowance import allowance
from ._backends import Backend
from ._nsys import Nsys
from ._plan import JobStatus, Plan, Request

_POLL_SECONDS = 0.1
# How long ranks that have not reached their loop are waited for. They may never.
_GRACE_SECONDS = 10.0
# Ranks that are further apart do not run in step with each other, as replicas of a server do not.
_MOST_STEPS_APART = 8
# A rank that only counted its steps needs a whole one to find their edges again.
_STEPS_OF_NOTICE = 3
_SECONDS_FOR_NSYS = 600.0
# Before --stop ends a job: for an error that closed its window to show, and then for it to exit.
_SECONDS_TO_FAIL = 0.5
_SECONDS_TO_EXIT = 30.0


class JobEnded(Error):
    pass


class Job:
    """`ended` is set by the thread that waits for the command. All else runs on others."""

    def __init__(self, backend: Backend, plan: Plan, path: Path) -> None:
        self._backend, self._plan, self._path = backend, plan, path
        self._request = Request.of(plan)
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

    def wait_for_first_window(self) -> None:
        """Until it has closed on every local rank. Raises JobEnded."""
        self._wait_for_ranks(lambda status: status.windows_closed > 0, lambda found: None)

    def wait_for_profile(self) -> None:
        """nsys writes its report a while after the window, and does not say when it is whole."""
        deadline, size = time.monotonic() + _SECONDS_FOR_NSYS, 0
        while time.monotonic() < deadline:
            if self._path.exists():
                before, size = size, self._path.stat().st_size
                if not isinstance(self._backend, Nsys) or size == before > 0:
                    return
            self.sleep(3 * _POLL_SECONDS)
        raise Error(f"nsys wrote no report in {_SECONDS_FOR_NSYS:.0f} s")

    def stop_when_due(self) -> None:
        """Wait until the recording is too large or the job gets SIGTERM. Raises JobEnded.

        Each process counts its own events. This also sees the kernels and other libraries' ranges.
        """
        request = self._request
        most = allowance(self._plan, self._plan.chooses_count or self._plan.capture)
        while not request.must_stop:
            self.sleep()
            used = self._backend.bytes_used(self._path, self.pid)
            if used > most.soft:
                request.is_at_limit = True
            if request.is_at_limit and (
                used > most.hard or not any(map(self._is_recording, self.statuses()))
            ):
                break
        self._stop_backend()

    def _stop_backend(self) -> None:
        self._backend.stop()
        self._request.has_stopped = True

    def _is_recording(self, status: JobStatus) -> bool:
        """And is going to reach the end of a step, as far as can be told."""
        is_in_window = status.windows_opened > status.windows_closed or not self._plan.is_windowed
        is_stepping = self._quiet_for(status) < max(_GRACE_SECONDS, 3 * self._longest_step)
        is_counting = self._plan.bytes_per_event is not None and not status.has_reached_limit
        return is_in_window and is_stepping and is_counting and self._is_awaited(status)

    def _ask_for_window(self, number: int, count: int) -> None:
        request = self._request
        request.is_being_made = True
        steps = [each.steps for each in self.statuses() if self._is_awaited(each)] or [0]
        request.first_step = (
            max(steps) + _STEPS_OF_NOTICE if max(steps) - min(steps) <= _MOST_STEPS_APART else 0
        )
        request.is_cancelled = request.is_at_limit = False
        request.must_stop = request.has_stopped = False
        request.count, request.number = count, number
        request.is_being_made = False

    def record_window(self, count: int, patience: float, is_wanted: Callable[[], bool]) -> Path:
        """Have all local ranks record the same steps. Raises Error if they take none."""
        number, began = self._request.number + 1, time.monotonic()
        path, most = self._backend.window_path(self._path, number), allowance(self._plan, True)

        def check(found: list[JobStatus]) -> None:
            if not is_wanted():
                raise Error("the trigger was abandoned")
            if self._request.must_stop and not self._request.has_stopped:
                raise Error(f"the job got SIGTERM. Its steps until then are in {path}")
            if self._backend.bytes_used(path, self.pid) > most.soft:
                self._request.is_at_limit = True
            quiet = min([time.monotonic() - began, *map(self._quiet_for, found)])
            if quiet > max(patience, 3 * self._longest_step):
                taken = max((each.steps for each in found), default=0)
                raise Error(
                    f"the job took no step in {quiet:.0f} s, and has taken {taken:,} in all. "
                    "If it is still starting or its steps are slow, raise --wait."
                )

        def is_in_earlier_window(status: JobStatus) -> bool:
            return self._is_awaited(status) and status.windows_opened > status.windows_closed

        # Until the job has started, and a window that was given up has closed.
        while not (found := self.statuses()) or any(map(is_in_earlier_window, found)):
            check(found)
            self.sleep()
        self._backend.begin_window(self._path, number)
        try:
            self._ask_for_window(number, count)
            self._wait_for_ranks(lambda status: status.request_done == number, check)
        finally:
            self._request.is_cancelled = True
            self._stop_backend()
        return path

    def end(self) -> bool:
        """End the job, unless it is ending by itself. Returns whether it was this that ended it."""
        self.sleep(_SECONDS_TO_FAIL)
        ranks = [status for status in self.statuses() if status.windows_opened]
        if any(status.is_ending or not _processes.is_alive(status.pid) for status in ranks):
            self.sleep(_SECONDS_TO_EXIT)
        is_nsys = isinstance(self._backend, Nsys)
        root = _processes.command_under_nsys(self.pid) if is_nsys else self.pid
        return root is not None and _processes.end_tree(root)
