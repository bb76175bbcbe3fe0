"""One run of the command under `profile`: what happens meanwhile, and what is shown after it."""

import argparse
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from .. import _ranks
from .._errors import Error
from .._files import set_aside
from ..record import _command_folder, _triggers
from ..record._backends import Backend
from ..record._job import Job
from ..record._nsys import Nsys
from ..record._plan import JobStatus, Plan, Request
from ..record._run import run as run_command
from ..record._status import ranks_in
from ..report._text import counted
from . import _outcome, _status
from ._output import say

# A job that ends this soon after its window gets its table after its own last words.
_SECONDS_TO_FINISH = 2.0
_TRIGGERED_STEPS = 3


def _try(companion: Callable[[], None]) -> None:
    with suppress(Error, OSError):  # then the table is tried again, and explained, at the job's end
        companion()


class Recording:
    def __init__(
        self, options: argparse.Namespace, backend: Backend, plan: Plan, path: Path, scratch: Path
    ) -> None:
        self._options, self._backend, self._path, self._scratch = options, backend, path, scratch
        self._plan = plan
        self._job = Job(backend, plan, path)
        self._was_stopped = False
        self._windows_shown: int | None = None  # how many had opened when the table was printed

    def _windows_opened(self) -> int:
        return sum(status.windows_opened for status in JobStatus.of_all(self._plan))

    def _show_while_it_runs(self) -> None:
        self._job.sleep(_SECONDS_TO_FINISH)
        self._job.wait_for_profile()
        windows = self._windows_opened()
        _outcome.present(self._options, self._plan, self._path, True, 0)
        self._windows_shown = windows

    def _after_first_window(self) -> None:
        self._job.wait_for_first_window()
        if not self._options.stop:
            self._show_while_it_runs()
            return
        try:
            self._job.wait_for_profile()
        finally:
            self._was_stopped = self._job.end()

    def _watch_size(self) -> None:
        try:
            self._job.stop_when_due()
        finally:
            if Request.of(self._plan).is_at_limit:
                _outcome.say_limit_is_reached(self._plan)
        if Request.of(self._plan).is_at_limit and not self._plan.is_windowed:
            self._show_while_it_runs()

    def _companions(self, undo: ExitStack) -> list[Callable[[], None]]:
        """What other threads do while the command runs."""
        if not self._plan.on_demand:
            return [
                self._watch_size,
                *([self._after_first_window] if self._plan.is_windowed else []),
            ]
        if earlier := self._backend.windows_of(self._path):
            raise Error(f"{earlier[0]} holds a window of an earlier run. Choose another name.")
        server = undo.enter_context(_triggers.listening())
        say(f"nothing is recorded until you run `torch-nvtx trigger {os.getpid()}`")
        say(f"`torch-nvtx status {os.getpid()}` shows its steps meanwhile")
        return [partial(_triggers.serve, server, self._job, self._plan.count or _TRIGGERED_STEPS)]

    def _record(self) -> tuple[int, bool]:
        """Return the command's exit code, and whether it left a profile."""
        backend, path = self._backend, self._path
        launch = backend.launch(self._options.command, path, self._plan, self._scratch)
        if self._options.ranks:
            launch.environment[_ranks.CHOICE_VARIABLE] = ",".join(map(str, self._options.ranks))
        with ExitStack() as undo:
            undo.enter_context(set_aside(lambda: backend.files_in(path)))
            undo.enter_context(_command_folder.published(self._scratch))
            say(f"profiling with {backend.title}")
            threads = [
                threading.Thread(target=_try, args=[each]) for each in self._companions(undo)
            ]

            running = undo.enter_context(ExitStack())

            def on_start(pid: int) -> None:
                self._job.pid = pid
                for thread in threads:
                    thread.start()
                    running.callback(thread.join)
                running.callback(self._job.ended.set)

            code = run_command(launch, self._plan, on_start)
            running.close()  # one of them may be waiting for nsys to write its report
            is_recorded = bool(backend.files_in(path))
        return 0 if self._was_stopped else code, is_recorded

    def _present(self, code: int, is_recorded: bool, began: float) -> None:
        if ranks := [each for each in ranks_in(self._scratch, has_ended=True) if each.steps]:
            print(*_status.summary(ranks, has_ended=True), sep="\n", file=sys.stderr, flush=True)
        if self._plan.on_demand:
            say(
                f"{counted(len(self._backend.windows_of(self._path)), 'window')} had been asked for"
            )
        elif self._windows_shown is None or (
            self._windows_shown != self._windows_opened() and not isinstance(self._backend, Nsys)
        ):
            if not is_recorded:
                _outcome.check_imported(self._path, began)
            _outcome.present(self._options, self._plan, self._path, is_recorded, code)

    def to_the_end(self) -> int:
        began = time.time()
        try:
            code, is_recorded = self._record()
        except OSError as error:
            raise Error(f"{error.filename}: {error.strerror}") from error
        try:
            self._present(code, is_recorded, began)
        except Error as error:
            if code == 0:
                raise
            say(str(error))
        return code
