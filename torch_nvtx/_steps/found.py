"""Tells each thread's step detector what the script does, and marks the steps that it finds."""

import threading
from collections.abc import Hashable

from torch.utils.data import get_worker_info

from .. import _core
from .._compiler.state import compiler
from .._session.frames import in_backward
from .._session.guard import guarded
from .._session.session import session
from .._wire import scopes, verdicts
from . import events, loop
from .choice import StepChoice
from .counter import STEPS_TO_LEARN, StepCounter
from .loop import Schedule
from .routine import Routine
from .window import window

_MOST_MODULES = 100
_DONE, _DONE_IN_RANGE = events.Done(), events.Done(is_in_range=True)


class _Thread(threading.local):
    routine: Routine | None = None
    range: _core.Scope | None = None
    is_chosen = True  # whether its step is one that the command asked for
    compilations = 0
    awaits_ranges = False


class FoundSteps:
    def __init__(self, choice: StepChoice) -> None:
        self._choice, self.job = choice, choice.job
        self._thread = _Thread()
        self._compilations_before = compiler.compilations
        self._schedule: Schedule | None = None
        self._threads_awaiting_ranges = 0
        self._had_dry_run = self._has_closed_window = False
        choice.before_marked_step = self._before_marked_step
        self.counter = StepCounter(choice)
        choice.before_window = self.counter.turn_off
        # What the counter needs to know, from the steps since it last ran.
        self._steps_seen = 0
        self._optimizers: dict[Hashable, Hashable] = {}  # their weights, by their identity
        self._modules: dict[int, bool] = {}  # whether a call of it is a step
        self._can_be_counted = True

    def on(self, event: events.Event) -> None:
        """Call it and `on_done` under the guard."""
        if self.counter.is_counting or in_backward() or get_worker_info() is not None:
            return
        choice, is_done = self._choice, type(event) is events.Done
        if type(event) is events.Backward or type(event) is events.Optimizer:
            choice.on_training()
        if not choice.finds_steps or loop.name_of_innermost() is not None:
            self._can_be_counted = False
            if is_done and choice.knows_marked_loop:
                self._rest(None, {})
            return
        if type(event) is events.Optimizer:
            self._optimizers[event.identity] = event.weights
        elif type(event) is events.Call and event.layer is None:
            choice.status.model_calls += 1
        if self._tell(event) and is_done and self._steps_seen >= STEPS_TO_LEARN:
            self._hand_to_counter()

    def note_module(self, identity: int, is_step: bool) -> None:
        if len(self._modules) < _MOST_MODULES:
            self._modules[identity] = is_step

    def _what_ends_steps(self) -> dict[int, bool] | None:
        """None unless the job's steps can be told by that alone."""
        job = self._choice.job
        if not self._can_be_counted or job.is_irregular:
            return None
        if not job.trains:
            is_simple = not job.has_backward and not any(job.entry_points.values())
            return dict(self._modules) if is_simple and any(self._modules.values()) else None
        known = {
            identity: job.ends_step[events.Optimizer, weights, 1]
            for identity, weights in self._optimizers.items()
            if isinstance(identity, int) and (events.Optimizer, weights, 1) in job.ends_step
        }
        return known if known and len(known) == len(self._optimizers) else None

    def _hand_to_counter(self) -> None:
        schedule = self._schedule
        ends_step = None if session.is_recording else self._what_ends_steps()
        self._steps_seen, self._optimizers, self._modules = 0, {}, {}
        if schedule is None or self.counter.is_window_near(schedule):
            return
        if schedule.is_over and self._choice.plan.status_folder is None:  # nobody asks for steps
            self._rest(None, {})
        elif ends_step is not None:
            self._rest(schedule, ends_step)

    def _rest(self, schedule: Schedule | None, ends_step: dict[int, bool]) -> None:
        if not session.is_recording:
            self._stop()
            self.counter.turn_on(schedule, ends_step)

    def on_done(self) -> None:
        self.on(_DONE_IN_RANGE if self._is_in_range() else _DONE)

    @guarded
    def on_optimizer_made(self, is_in_loop: bool = False, is_stepping: bool = False) -> None:
        """Or one from before has turned out to be in use: in the loop, or just as it steps."""
        choice = self._choice
        self.counter.turn_off()
        if choice.job.trains or choice.plan.step_on is not None:
            return
        routine = self._thread.routine
        batches = routine.detector.batches if is_stepping and routine is not None else 0
        if choice.status.model_calls or not is_in_loop:
            self._count_anew(batches)  # the calls so far were a dry run, and not inference
        choice.job.trains = True
        if batches:
            self.on(events.Training())
        choice.save_status(0)
        if choice.plan.chooses_steps and not (choice.plan.skip or is_in_loop):
            self.on(events.Setup())

    @guarded
    def hand_over(self, name: str, skip: int, count: int | None) -> Schedule:
        return self._choice.schedule_for(name, skip, count)

    @guarded
    def allows_capture(self) -> bool:
        if not self._choice.plan.chooses_steps:
            self._stop()  # the next step begins inside the window
        return not self._choice.plan.chooses_steps

    @guarded
    def at_exit(self) -> None:
        self.counter.turn_off()
        self._stop()
        if self._schedule is not None and self._choice.finds_steps:
            self._choice.save_status(self._schedule.done)

    def after_fork(self) -> None:
        self._thread, self._schedule, self._threads_awaiting_ranges = _Thread(), None, 0
        self.counter.turn_off()

    @guarded
    def _stop(self) -> None:
        if self._thread.routine is not None:
            self._tell(events.Stop())

    @guarded
    def _before_marked_step(self) -> None:
        self._stop()
        if self._schedule is not None and self._schedule.is_over:
            window.release(self._schedule)

    def _count_anew(self, batches: int) -> None:
        """The last `batches` steps are kept, as parts of the first training step."""
        if not batches:
            self._stop()
        if (schedule := self._schedule) is not None:
            has_recorded = schedule.done - batches > schedule.skip
            self._had_dry_run = self._choice.plan.chooses_steps and has_recorded
            self._choice.status.window_was_used_by_dry_run = self._has_closed_window
            schedule.done = schedule.uncounted = 0
            _core.forget_steps()
            schedule.is_over = self._choice.plan.on_demand or not self._choice.plan.chooses_steps

    def _is_in_range(self) -> bool:
        return (step := self._thread.range) is not None and step.has_open_user_range()

    @guarded
    def _after_close(self) -> None:
        if self._thread.awaits_ranges and not self._is_in_range():
            self._tell(events.RangesClosed())

    def _tell(self, event: events.Event) -> bool:
        """Returns whether the thread is now between two steps."""
        thread = self._thread
        if (routine := thread.routine) is None:
            is_main = threading.current_thread() is threading.main_thread()
            self._can_be_counted &= is_main
            routine = thread.routine = Routine(self._choice.job, steps_are_contiguous=is_main)
            thread.compilations = self._compilations_before if is_main else compiler.compilations
        if thread.compilations != compiler.compilations:
            thread.compilations = compiler.compilations
            routine.on(events.Compiled())
        actions, awaits_ranges, is_between_steps = routine.on(event)
        if awaits_ranges != thread.awaits_ranges:
            thread.awaits_ranges = awaits_ranges
            self._threads_awaiting_ranges += 1 if awaits_ranges else -1
            _core.set_close_listener(self._after_close if self._threads_awaiting_ranges else None)
        for action in actions:
            self._schedule = self._schedule or self._choice.schedule_of_found_steps()
            self._do(action, self._schedule)
        return is_between_steps

    def _do(self, action: events.Action, schedule: Schedule) -> None:
        if isinstance(action, events.Open):
            self._open(schedule)
        elif isinstance(action, events.Mark):
            scopes.mark_verdict(action.text, action.distance)
        elif isinstance(action, events.Start):
            self._start(schedule)
        else:
            # Threads that run at once may start more steps than were asked for.
            is_extra = action.counts and schedule.is_over and self._choice.plan.chooses_steps
            is_chosen = self._thread.is_chosen = self._thread.is_chosen and not is_extra
            self._close(is_step=is_chosen)
            if action.counts:
                self._steps_seen += 1
                schedule.finish_step(counts=is_chosen and not action.is_compiled)

    def _start(self, schedule: Schedule) -> None:
        if self._choice.limit.is_reached:
            self._close(is_step=False)
            self._choice.limit.end()
            self._open(schedule)
        if not self._choice.plan.chooses_steps:
            return
        self._thread.is_chosen = schedule.skip <= schedule.done and not schedule.is_over
        if self._thread.is_chosen and self._had_dry_run:
            self._had_dry_run = False
            scopes.mark_verdict(verdicts.DRY_RUN_OVER)
        # Only now is it sure that nothing more of the last chosen step follows.
        if schedule.is_over and window.is_held_by(schedule):
            self._close(is_step=False)
            window.release(schedule)
            self._has_closed_window = True
            self._open(schedule)

    def _open(self, schedule: Schedule) -> None:
        schedule.open_window_if_due()
        self._thread.range = scopes.step("step", schedule.done)
        self._thread.range.enter(0)

    def _close(self, is_step: bool) -> None:
        if not is_step:
            scopes.mark_verdict(verdicts.NO_STEP)
        step, self._thread.range = self._thread.range, None
        if step is not None:
            step.leave(False)
