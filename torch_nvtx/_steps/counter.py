"""Counts steps in place of the detector, while no window is near.

The detector and its hooks take over a hundred microseconds a step. So once it has shown which
optimizer or which model ends a step, only those are counted, and all else passes straight through.
"""

import sys
from collections.abc import Callable
from ctypes import addressof

from torch.cuda import is_initialized

from .. import _core
from .._session.tracing import is_tracing, never_compiled_alone
from ..record._plan import JobStatus, Request
from .choice import StepChoice
from .loop import Schedule

# The detector sees this many steps before the counter takes over, and as many before a window.
STEPS_TO_LEARN = 3


class StepCounter:
    def __init__(self, choice: StepChoice) -> None:
        self._choice, self._request = choice, choice.request
        self.is_counting = False  # where Dynamo may trace, ask `is_on`
        self._schedule: Schedule | None = None  # None if there is nothing to count
        self._shared: tuple[JobStatus, Request] | None = None
        self.is_in_optimizer = False
        self.backward_passes = 0  # that it has let through
        # Told whether module calls must be heard of from now on.
        self.on_change: Callable[[bool], None] = lambda needs_calls: None

    @never_compiled_alone
    def is_on(self) -> bool:
        """Compiled code must not read the flag, or a change of it would compile that code again."""
        return not is_tracing() and self.is_counting

    def is_window_near(self, schedule: Schedule) -> bool:
        if (request := self._request) is not None and (
            request.is_being_made or request.number != self._choice.status.request_number
        ):
            return True
        return not schedule.is_over and schedule.done + STEPS_TO_LEARN >= schedule.skip

    def turn_on(self, schedule: Schedule | None, ends_step: dict[int, bool]) -> None:
        """`ends_step` goes by the id of an optimizer or of a module."""
        self.is_counting, self._schedule = True, schedule
        if schedule is not None:
            # They are kept here for as long as C++ has their addresses.
            self._shared = status, request = self._choice.status, self._request or Request()
            fields = (status, "steps"), (request, "number"), (request, "is_being_made")
            addresses = [
                addressof(each) + getattr(type(each), name).offset for each, name in fields
            ]
            last = sys.maxsize if schedule.is_over else schedule.skip - STEPS_TO_LEARN
            known = status.request_number if self._request else 0
            _core.start_counting(
                ends_step, schedule.done, min(last, sys.maxsize), addresses, known, is_initialized()
            )
        self.on_change(schedule is not None and not self._choice.job.trains)

    def turn_off(self) -> None:
        if self.is_counting:
            self.is_counting = False
            self.after_work()
            if self._schedule is not None:
                self._schedule.done = _core.stop_counting()
            self.on_change(True)

    @never_compiled_alone
    def count(self, optimizer_or_module: int) -> bool:
        """By its id, as it begins to work. False if it was not counted, and the counter is off."""
        if self._schedule is not None and not _core.count_step(optimizer_or_module):
            self.turn_off()
        return self.is_counting

    # Call it when what was counted has returned.
    after_work = staticmethod(_core.end_counted_work)
