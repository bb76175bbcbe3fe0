"""Finds the steps of a script that does not mark its own. It is pure: events in, actions out.

Whether a step is over shows only at the next work: another optimizer may follow, or a backward
pass. But its range should close at once, so that the next step gets its own preparation and a crash
loses nothing. So the detector closes the range after the work that ended a step the last time, and
opens the next. If more of the same step follows, it marks the new range as joining the old one.
"""

import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from .._wire import verdicts
from . import events
from .events import Action, Backward, Call, Close, Mark, Optimizer, Work
from .generation import DECODE, PREFILL, Generation

TRAIN, EVAL = "train", "eval"

# A model that runs more often than this without gradients, in a row, is being evaluated. Fewer
# calls may serve the training step that follows, as a teacher's do.
_MOST_HELPER_CALLS = 2
_MOST_FROZEN_CALLS = 16  # the same for a model that is never trained, such as an encoder of views
# An optimizer may step once for each group, or a few times, on the gradients of one backward pass.
_MOST_REPEATS = 8
_MOST_BATCHES = 4096  # of the first step, while it is not known to be one

# A Counter takes several calls of Python to make, and each step makes three.
_counts: Callable[[], dict[Hashable, int]] = functools.partial(defaultdict, int)


@dataclass
class Job:
    """What the detectors of all threads have learned."""

    trains: bool = False  # then optimizers end the steps that count, and else calls do
    has_backward: bool = False
    ends_step: dict[Hashable, bool] = field(default_factory=dict)  # whether this work last did
    trained: set[str] = field(default_factory=set)  # models that ran with gradients in train mode
    helpers: set[str] = field(default_factory=set)  # those that run without, within training steps
    suspects: dict[str, int] = field(default_factory=dict)  # possible helpers, and when last seen
    training_steps: int = 0
    is_irregular: bool = False  # some optimizer ends a step at times, and not always
    turns: dict[Hashable, str] = field(default_factory=dict)  # the kind, by an optimizer's weights
    entry_points: dict[str, str | None] = field(default_factory=dict)  # each model's first method

    def is_evaluation(self, call: Call) -> bool:
        return call.is_eval_mode and call.model in self.trained

    def most_helper_calls(self, model: str) -> int:
        return _MOST_HELPER_CALLS if model in self.trained else _MOST_FROZEN_CALLS


@dataclass
class _Step:
    kind: str
    first: Call | None = None
    layers: set[Hashable] = field(default_factory=set)
    optimizers: dict[Hashable, int] = field(default_factory=_counts)  # how often each has stepped
    groups: dict[Hashable, int] = field(default_factory=_counts)  # the same, with each first group
    helper_calls: dict[Hashable, int] = field(default_factory=_counts)
    has_grad: bool = False
    has_backward: bool = False
    is_running: bool = False  # work has begun and has not returned
    is_compiled: bool = False
    is_counted: bool = False
    is_followed_by_data: bool = False
    last_work: Hashable = None
    closed_in: int | None = None  # the number of its last range, once that is closed

    @property
    def is_training(self) -> bool:
        return self.kind.partition("#")[0] == TRAIN

    @property
    def has_only_helpers(self) -> bool:
        return self.is_training and not (self.has_grad or self.optimizers)


class StepDetector:
    """The steps of one thread.

    If they are contiguous, each range opens as the last closes, so that steps add up to the loop's
    time. That is wrong for a thread that serves requests, whose waits belong to no step.
    """

    def __init__(self, job: Job, steps_are_contiguous: bool = True) -> None:
        self._job, self._is_contiguous = job, steps_are_contiguous
        self._actions: list[Action] = []
        self._range, self._is_open = 0, False  # the number of the last range that was opened
        self._range_is_compiled = self._range_is_setup = False
        self._range_sources: list[Hashable] = []  # of the data that it has waited for
        self._evaluation_sources: set[Hashable] = set()
        self._step: _Step | None = None
        self._paused: _Step | None = None  # a training step that an evaluation has interrupted
        self._evaluations: list[_Step] = []  # the last few, if nothing else came after them
        # The last steps with a backward pass, while the job does not seem to train.
        self._batches: deque[_Step] = deque(maxlen=_MOST_BATCHES)
        self._generations: dict[str, Generation] = {}
        self.awaits_ranges = False  # the step is over, but for ranges of the script's

    @property
    def is_between_steps(self) -> bool:
        step = self._step
        return step is not None and step.closed_in is not None and step.is_counted

    @property
    def batches(self) -> int:
        """How many of the steps so far would be parts of one, if an optimizer stepped now."""
        return len(self._batches)

    def on(self, event: events.Event) -> list[Action]:
        if isinstance(event, Work):
            self._on_work(event)
        elif isinstance(event, events.Done):
            self._on_done(event)
        elif isinstance(event, events.RangesClosed) and self.awaits_ranges:
            self._end_step()
        elif isinstance(event, events.Data):
            self._on_data(event)
        elif isinstance(event, events.Preparation) and (
            self._is_contiguous or self._step is not None
        ):
            self._open()
        elif isinstance(event, events.Setup) and self._is_contiguous:
            self._open()
            self._range_is_setup = True
        elif isinstance(event, events.Compiled):
            self._range_is_compiled = True
        elif isinstance(event, events.Training):
            self._join_batches()
        elif isinstance(event, events.Stop):
            self._end_step(opens_next=False)
            self._close_empty_range()
            self._step = self._paused = None
            self._evaluations.clear()
            self._batches.clear()
        actions, self._actions = self._actions, []
        return actions

    # Where one step ends and the next begins.

    def _may_be_over(self, step: _Step) -> bool:
        return not step.is_running and (bool(step.optimizers) or not step.is_training)

    def _is_another_round(self, step: _Step, call: Call) -> bool:
        """`model.encode(x)` calls only layers, so its next call shows by their repeating."""
        first = step.first
        if first is None or call.layer is None:
            return True
        if (call.model, call.method) != (first.model, first.method):
            return True
        return call.layer == first.layer or (call.method is None and call.layer in step.layers)

    def _starts_step(self, step: _Step, work: Work, phase: str | None) -> bool:
        job = self._job
        if isinstance(work, Optimizer):
            may_repeat = step.has_backward and not step.is_followed_by_data
            most = max(_MOST_REPEATS, work.groups) if may_repeat else 1
            repeats = step.groups[work.identity, work.first_group]
            return repeats >= most or (job.trains and not step.is_training)
        if isinstance(work, Backward):
            has_no_model = bool(step.optimizers) and step.first is None
            return has_no_model or (job.trains and not step.is_training)
        if step.optimizers or phase is not None:
            return True
        if step.is_training:
            if work.has_grad:
                return False
            is_too_often = not step.has_grad and step.helper_calls[
                work.model
            ] >= job.most_helper_calls(work.model)
            return job.is_evaluation(work) or (is_too_often and self._is_another_round(step, work))
        if work.has_grad != step.has_grad:
            return True
        # With no optimizer, the calls that lead up to one backward pass are one step.
        awaits_backward = job.has_backward and step.has_grad and not step.has_backward
        if awaits_backward and not job.trains and step.first and work.model != step.first.model:
            return False
        return self._is_another_round(step, work)

    def _kind_of(self, work: Work, phase: str | None) -> str:
        job = self._job
        if not isinstance(work, Call):
            return TRAIN if job.trains else verdicts.NO_STEP
        if phase is not None:
            return phase
        if job.trains:
            serves_training = work.has_grad or work.model in job.helpers
            return TRAIN if serves_training and not job.is_evaluation(work) else EVAL
        method = None if work.method == "forward" else work.method
        is_first = job.entry_points.setdefault(work.model, method) == method
        return work.model if is_first else f"{work.model}.{method or 'forward'}"

    # Events.

    def _on_work(self, work: Work) -> None:
        step, phase = self._step, self._phase_of(work)
        if isinstance(work, Call) and work.has_grad and not work.is_eval_mode:
            self._job.trained.add(work.model)
        if (
            step
            and step.has_only_helpers
            and isinstance(work, Call)
            and self._job.is_evaluation(work)
        ):
            step.kind = EVAL  # a frozen backbone has run, for a head that is being evaluated
            is_new = False
        else:
            is_new = step is None or self._starts_step(step, work, phase)
        if step is not None and self._may_be_over(step):
            has_changed = self._job.ends_step.get(step.last_work, is_new) != is_new
            self._job.is_irregular |= has_changed and bool(step.optimizers)
            self._job.ends_step[step.last_work] = is_new
        self.awaits_ranges = False
        if step is None or is_new:
            step = self._start_step(work, self._kind_of(work, phase))
        elif step.closed_in is not None:
            self._join(step)
        self._note(step, work)

    def _phase_of(self, work: Work) -> str | None:
        if not isinstance(work, Call) or work.tokens is None or work.has_grad:
            return None
        return self._generations.setdefault(work.model, Generation()).phase_of(work.tokens)

    def _note(self, step: _Step, work: Work) -> None:
        step.is_running = True
        if isinstance(work, Call):
            if not work.has_grad and self._is_another_round(step, work):
                step.helper_calls[work.model] += 1
            step.first = step.first or work
            step.layers.add(work.layer)
            step.has_grad |= work.has_grad
            step.last_work = work.model, work.layer, work.has_grad
        elif isinstance(work, Backward):
            step.has_backward = step.has_grad = self._job.has_backward = True
            step.last_work = work
            if not self._job.trains and not (self._batches and self._batches[-1] is step):
                self._batches.append(step)
        else:
            if self._job.trains:
                turns, number = self._job.turns, len({*self._job.turns.values()}) + 1
                new = step.kind if step.optimizers or number == 1 else f"{TRAIN}#{number}"
                kind = turns.setdefault(work.weights, new)
                step.kind = step.kind if step.optimizers else kind
            step.optimizers[work.identity] += 1
            step.groups[work.identity, work.first_group] += 1
            repeats = step.optimizers[work.identity]
            self._job.is_irregular |= repeats > 1
            step.last_work = (Optimizer, work.weights, repeats)

    def _on_done(self, done: events.Done) -> None:
        step = self._step
        if step is None or step.closed_in is not None:
            return
        step.is_running = False
        if self._may_be_over(step) and self._job.ends_step.get(step.last_work, True):
            self.awaits_ranges = done.is_in_range
            if not done.is_in_range:
                self._end_step()

    def _on_data(self, data: events.Data) -> None:
        step = self._step
        if step is not None:
            step.is_followed_by_data = bool(step.optimizers)
        if step is not None and step.closed_in is None:
            if step.has_only_helpers:
                step.kind = EVAL  # a helper ran, and no training followed
            if self._may_be_over(step):
                self._end_step()
        self._evaluations.clear()
        is_after_evaluation = step is not None and step.kind == EVAL and step.closed_in is not None
        known = self._evaluation_sources
        if (
            is_after_evaluation
            and data.source not in known
            and known.issuperset(self._range_sources)
        ):
            self._close_empty_range()  # training goes on, perhaps after a checkpoint was saved
        if self._is_contiguous or step is not None:  # another thread may do nothing but fetch data
            self._open()
            self._range_sources.append(data.source)

    # Steps.

    def _start_step(self, work: Work, kind: str) -> _Step:
        before, step = self._step, _Step(kind)
        if before is not None and not before.has_backward:
            self._batches.clear()
        if before is not None and before.is_training and not before.optimizers:
            self._interrupt_training(before, step, work)
        self._end_step(opens_next=False)
        earlier = self._earlier_parts(work) if step.is_training else []
        # What a script does between unlike phases, such as saving a checkpoint, is in neither.
        changes_phase = before is not None and before.is_training != step.is_training
        if (changes_phase or kind == PREFILL) and not earlier and not self._range_sources:
            self._close_empty_range()
        self._open()
        self._actions.append(events.Start())
        is_after_prompt = kind == DECODE and before and before.kind not in (PREFILL, DECODE)
        if is_after_prompt and before and before.first and before.first.tokens and before.closed_in:
            self._actions.append(Mark(verdicts.KIND + PREFILL, self._range - before.closed_in))
        for part in earlier:
            self._join(part)
            step.first = step.first or part.first
            step.has_grad |= part.has_grad
        self._paused = None if step.is_training else self._paused
        if step.kind == EVAL:
            # An earlier wait may have been the one that found the training data used up.
            self._evaluation_sources.update(self._range_sources[-1:])
            self._evaluations = [*self._evaluations[-2 * _MOST_FROZEN_CALLS :], step]
        else:
            self._evaluations.clear()
        self._step = step
        return step

    def _join_batches(self) -> None:
        """What looked like steps of a model that does not train were its first training step."""
        self._end_step()
        step = self._step = _Step(TRAIN, self._batches[0].first, has_grad=True, has_backward=True)
        self._open()
        self._actions.append(events.Start())
        while self._batches:
            self._join(self._batches.popleft())
        step.last_work = Backward()

    def _interrupt_training(self, training: _Step, next_step: _Step, work: Work) -> None:
        if training.has_grad:
            self._paused = training
        elif isinstance(work, Call):
            # It began with a helper, which has run too often to be one.
            self._job.helpers.discard(work.model)
            next_step.kind = EVAL if next_step.is_training else next_step.kind

    def _earlier_parts(self, work: Work) -> list[_Step]:
        """The closed steps that belong to the training step which this work starts."""
        job, parts = self._job, [self._paused] if self._paused else []
        if not self._evaluations:
            return parts
        if not isinstance(work, Call):  # so the last calls were not an evaluation after all
            return parts + self._evaluations[-1:]
        calls = [step.first for step in self._evaluations if step.first is not None]
        counts = Counter(call.model for call in calls)
        is_too_often = any(count > job.most_helper_calls(model) for model, count in counts.items())
        if is_too_often or any(map(job.is_evaluation, calls)):
            return parts
        # A helper runs before the very first step, or before one step after another.
        recently = job.training_steps - len({*job.turns.values()})
        is_regular = all(job.suspects.get(model, -1) >= recently for model in counts)
        job.suspects.update(dict.fromkeys(counts, job.training_steps))
        if job.training_steps and not is_regular:
            return parts
        job.helpers.update(counts)
        if counts:  # so the data that they ran on was training's
            self._evaluation_sources.clear()
        return parts + self._evaluations

    def _join(self, step: _Step) -> None:
        self._open()
        if step.closed_in is not None:
            self._actions.append(Mark(verdicts.JOINS, self._range - step.closed_in))
        self._range_is_compiled |= step.is_compiled
        step.closed_in = None

    def _end_step(self, opens_next: bool = True) -> None:
        step, self.awaits_ranges = self._step, False
        if step is None or step.closed_in is not None:
            return
        step.closed_in = self._range
        step.is_compiled, self._range_is_compiled = self._range_is_compiled, False
        is_whole = self._may_be_over(step) and step.kind != verdicts.NO_STEP
        counts = is_whole and not step.is_counted and step.is_training == self._job.trains
        step.is_counted |= counts
        self._job.training_steps += counts and step.is_training
        if is_whole:
            self._actions.append(Mark(verdicts.KIND + step.kind))
        else:
            self._actions.append(Mark(verdicts.INCOMPLETE))
        if step.is_compiled:
            self._actions.append(Mark(verdicts.COMPILED))
        self._close(Close(counts, step.is_compiled))
        if opens_next and self._is_contiguous:
            self._open()

    # Ranges.

    def _open(self) -> None:
        if self._range_is_setup:  # what a script does before its loop is in no step
            self._close_empty_range()
        if not self._is_open:
            self._range, self._is_open, self._range_sources = self._range + 1, True, []
            self._actions.append(events.Open())

    def _close(self, action: Close) -> None:
        self._is_open = self._range_is_setup = False
        self._actions.append(action)

    def _close_empty_range(self) -> None:
        if self._is_open:
            self._actions.append(Mark(verdicts.NO_STEP))
            self._close(Close())
