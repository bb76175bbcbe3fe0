"""Finds the steps of a script that does not mark its own, and tells the command how far it came."""

import threading

import torch
from torch import nn
from torch.utils.data import get_worker_info

from .. import _core
from .._compiler.state import compiler
from .._layers import modules
from .._layers.registry import registry
from .._session.frames import in_backward
from .._session.guard import guarded
from ..record._plan import JobStatus, Plan
from .loop import Loop, Schedule


class _ScheduleWithStatus(Schedule):
    """Lets the command say how far the script came, however it ends."""

    def __init__(self, skip: int, count: int | None, detector: "StepDetector") -> None:
        super().__init__(skip, count)
        self._detector = detector

    def finish_step(self, counts: bool = True) -> None:
        was_over = self.is_over
        super().finish_step(counts)
        if not was_over:  # later steps would each write a file for nothing
            self._detector.save_status(self.done)


class _SharedSchedule(_ScheduleWithStatus):
    """The command's choice of steps, which outlives each loop that the script makes."""

    def open_window_if_due(self) -> None:
        if compiler.is_used and self.done == self.skip == 0:
            self.skip = 1  # the first step is going to compile
        super().open_window_if_due()

    def close(self) -> None:
        pass


class _NoWindow(_SharedSchedule):
    def __init__(self, detector: "StepDetector") -> None:
        super().__init__(0, None, detector)
        self.is_over = True


class _Thread(threading.local):
    loop: Loop | None = None
    compilations = 0  # as its step began
    awaits_next = False  # a counted call has returned, and its step may go on with backward
    awaits_ranges = False  # the step is over, but for ranges of the script's that are still open
    first_layer = 0


class StepDetector:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._schedule: Schedule | None = None
        self._thread = _Thread()
        self._script_steps: str | None = None  # the name of the first loop that the script marks
        self._script_loops = 0  # how many it has made of that name
        self._has_optimizer = False
        self._calls = 0

    @guarded
    def hand_over(self, name: str, skip: int, count: int | None) -> Schedule:
        if self._script_steps is None:
            self._script_steps = name
            self._count_anew()
        if not self._plan.chooses_steps:
            self._script_loops += name == self._script_steps
            return _ScheduleWithStatus(skip, count, self)
        # Loops of another name, such as validation, do not use up the chosen steps.
        return self._shared_schedule() if name == self._script_steps else _NoWindow(self)

    @guarded
    def allows_capture(self) -> bool:
        if not self._plan.chooses_steps:
            self._abandon_step()  # the next one begins inside the window
        return not self._plan.chooses_steps

    @guarded
    def save_status(self, steps: int) -> None:
        unit = "optimizer step" if self._counts_optimizer else "model call"
        unit = "step" if self._script_marks_steps else unit
        JobStatus(steps, unit, self._calls, self._script_loops).save(self._plan)

    def after_fork(self) -> None:
        self._thread, self._schedule = _Thread(), None

    @guarded
    def at_exit(self) -> None:
        self._end_awaited_step()
        self._abandon_step()
        if self._schedule is not None and not self._script_marks_steps:
            self.save_status(self._schedule.done)

    @guarded
    def on_optimizer_made(self) -> None:
        if not self._has_optimizer and self._plan.step_on is None and not self._script_marks_steps:
            self._count_anew()  # calls so far were a dry run, not inference
        self._has_optimizer = True

    @guarded
    def on_call(self, module: nn.Module, has_returned: bool) -> None:
        if self._is_idle() or not _is_model(module) or _core.is_open("data"):
            return
        thread, is_root = self._thread, registry.is_root(module)
        if not has_returned:
            # After model.forward(x), the layers are the calls. A step is then one round of them.
            if is_root or thread.first_layer in (0, id(module)) or thread.awaits_ranges:
                self._calls += 1
                self._end_awaited_step()
                thread.first_layer = 0 if is_root else id(module)
            self._ensure_step_is_open()
        elif not self._counts_optimizer:
            thread.awaits_next = True
            if is_root and not (
                torch.is_grad_enabled() and modules.attributes(module).get("training")
            ):
                self._end_step_soon()

    @guarded
    def before_data(self) -> None:
        if not self._is_idle():
            self._end_awaited_step()
            if _on_main_thread():  # another thread may do nothing but fetch data
                self._ensure_step_is_open()

    @guarded
    def before_work(self) -> None:
        if not self._is_idle():
            if self._thread.awaits_ranges:
                self._end_step()
            self._ensure_step_is_open()

    @guarded
    def after_optimizer_step(self) -> None:
        if self._counts_optimizer and not self._is_idle():
            self._end_step_soon()

    @property
    def _script_marks_steps(self) -> bool:
        return self._script_steps is not None

    @property
    def _counts_optimizer(self) -> bool:
        step_on = self._plan.step_on
        return self._has_optimizer if step_on is None else step_on == "optimizer"

    def _is_idle(self) -> bool:
        return self._script_marks_steps or in_backward() or get_worker_info() is not None

    def _shared_schedule(self) -> Schedule:
        if self._schedule is None:
            plan = self._plan
            self._schedule = (
                _SharedSchedule(plan.skip or 0, plan.count, self)
                if plan.chooses_steps
                else _NoWindow(self)
            )
        return self._schedule

    def _ensure_step_is_open(self) -> Loop:
        loop = self._thread.loop = self._thread.loop or Loop("step", self._shared_schedule())
        if not loop.in_step:
            self._thread.compilations = compiler.compilations
            loop.begin_step()
        return loop

    def _end_step(self) -> None:
        self._stop_waiting()
        loop = self._ensure_step_is_open()
        loop.end_step(None if self._thread.compilations == compiler.compilations else "compiled")
        # Steps follow each other without a gap, so they add up to the loop's time. The one that
        # is open at exit is marked incomplete, which only the main thread can do.
        if _on_main_thread():
            self._ensure_step_is_open()

    def _end_step_soon(self) -> None:
        """Now, or when the script's ranges around this moment close, or when more work begins."""
        if self._ensure_step_is_open().is_inside_a_range:
            self._thread.awaits_ranges = True
            _core.set_close_listener(self._after_close)
        else:
            self._end_step()

    @guarded
    def _after_close(self) -> None:
        if self._thread.awaits_ranges and not self._ensure_step_is_open().is_inside_a_range:
            self._end_step()

    def _end_awaited_step(self) -> None:
        if self._thread.awaits_next or self._thread.awaits_ranges:
            self._end_step()

    def _stop_waiting(self) -> None:
        if self._thread.awaits_ranges:
            _core.set_close_listener(None)
        self._thread.awaits_next = self._thread.awaits_ranges = False
        self._thread.first_layer = 0

    def _abandon_step(self) -> None:
        self._stop_waiting()
        if self._thread.loop is not None:
            self._thread.loop.end_step("incomplete")

    def _count_anew(self) -> None:
        self._abandon_step()
        if self._schedule is not None:
            self._schedule.done = self._schedule.uncounted = 0


def _is_model(module: nn.Module) -> bool:
    return modules.has_weights(module) and "_is_replica" not in modules.attributes(module)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
