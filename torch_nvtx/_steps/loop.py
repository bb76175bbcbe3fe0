"""Counts a loop's steps, marks them, and opens the capture window over the chosen ones."""

import functools
import itertools
import weakref
from typing import Protocol

from .. import _core
from .._session.patches import Patches
from .._session.tracing import never_compiled_alone
from .._wire import scopes, verdicts
from .window import window


class Schedule:
    """Which steps the window covers."""

    def __init__(self, skip: int, count: int | None) -> None:
        self.skip, self.count = skip, count
        self.done = 0
        self.uncounted = 0  # steps in the window that do not count
        self.is_over = False
        window.expect_steps()

    def open_window_if_due(self) -> None:
        """Call it whenever work for the next step is about to begin."""
        if not self.is_over and self.done >= self.skip:
            window.hold(self)

    def is_skipping(self) -> bool:
        """Whether this step must be kept out of the report, though the window may be open."""
        return False

    def finish_step(self, counts: bool = True) -> None:
        if not counts and self.done >= self.skip:
            self.uncounted += 1
        self.done += 1
        if self.count is not None and self.done >= self.skip + self.count + self.uncounted:
            self.is_over = True

    def close(self) -> None:
        self.is_over = True
        window.release(self)


class Command(Protocol):
    """`torch-nvtx profile`, or a `profile()` block. A call that fails returns None."""

    def hand_over(self, name: str, skip: int, count: int | None) -> Schedule | None:
        """The script marks its own steps from now on."""

    def allows_capture(self) -> bool | None:
        """The script is about to open a window. False if the command has chosen the steps."""


_command: Command | None = None


def let_command_choose_steps(command: Command, patches: Patches, takes_earlier_loops: bool) -> None:
    def set_command(value: Command | None) -> None:
        global _command
        _command = value

    set_command(command)
    patches.on_undo(lambda: set_command(None))
    for loop in list(_loops) if takes_earlier_loops else ():
        if loop.is_in_use:
            patches.replace(loop, "schedule", schedule_for_script(loop.name, 0, None))


def schedule_for_script(name: str, skip: int, count: int | None) -> Schedule:
    return (_command and _command.hand_over(name, skip, count)) or Schedule(skip, count)


def script_may_capture() -> bool:
    return _command is None or bool(_command.allows_capture())


# A scope may be open on several threads at once.
_part = functools.lru_cache(maxsize=64)(scopes.part)


class LoopRange:
    """A part of a step, such as `data`. It stays shut if one of that name is open already."""

    @never_compiled_alone
    def __init__(self, name: str) -> None:
        self._name, self._scope, self._is_open = name, _part(name), False

    @never_compiled_alone
    def open(self) -> "LoopRange":
        if not _core.is_open(self._name):
            self._scope.enter(0)
            self._is_open = True
        return self

    @never_compiled_alone
    def close(self, *error: object) -> None:
        if self._is_open:
            self._is_open = False
            self._scope.leave(False)

    __enter__, __exit__ = open, close


class Loop:
    """The steps of one loop on one thread."""

    def __init__(self, name: str, schedule: Schedule) -> None:
        self.schedule = schedule
        self.index = -1  # of the step that began last
        self.name = name
        self.began = 0  # when its step did, among the steps of all loops
        self._step: _core.Scope | None = None
        self.is_in_use = True
        _loops.add(self)

    @property
    def in_step(self) -> bool:
        return self._step is not None

    def begin_step(self) -> None:
        self.schedule.open_window_if_due()
        self.index, self.began = self.schedule.done, next(_order)
        self._step = scopes.step(self.name, self.index)
        self._step.enter(0)

    def end_step(self, verdict: str | None = None) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        if (verdict := verdicts.NO_STEP if self.schedule.is_skipping() else verdict) is not None:
            scopes.mark_verdict(verdict)
        step.leave(False)
        self.schedule.finish_step()
        if self.schedule.is_over:
            window.release(self.schedule)

    def close(self) -> None:
        self.is_in_use = False
        self.end_step(verdicts.INTERRUPTED)
        self.schedule.close()


_loops: "weakref.WeakSet[Loop]" = weakref.WeakSet()
_order = itertools.count(1)


def name_of_innermost() -> str | None:
    """Of the loops that are in a step."""
    if not _loops:
        return None
    running = [loop for loop in list(_loops) if loop.in_step]
    return max(running, key=lambda loop: loop.began).name if running else None


def _close_loops() -> None:
    for loop in list(_loops):
        loop.close()


def install(patches: Patches) -> None:
    patches.at_exit(_close_loops)
