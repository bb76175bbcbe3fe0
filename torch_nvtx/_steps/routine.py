"""Answers in the detector's place while each training step goes just like the last.

Python code that runs once a step has left the CPU's caches by then, so each function that the
detector goes through costs about a microsecond.
"""

from typing import NamedTuple

from . import events
from .detector import Job, StepDetector

_MOST_EVENTS = 1024  # in a step that is remembered


class Answer(NamedTuple):
    actions: list[events.Action]
    awaits_ranges: bool  # these two as in StepDetector
    is_between_steps: bool


_Exchange = tuple[events.Event, Answer]


def _closes(answer: Answer) -> list[events.Close]:
    return [action for action in answer.actions if isinstance(action, events.Close)]


def _teaches_nothing_more(step: list[_Exchange]) -> bool:
    """Whether the detector ends a third such step as it did the second."""
    generates = any(isinstance(event, events.Call) and event.tokens for event, _ in step)
    is_one_range = sum(len(_closes(answer)) for _, answer in step) == 1
    return is_one_range and not generates and len(step) < _MOST_EVENTS


class Routine:
    """Gives the answers of one thread's detector, which hears only of steps that are unusual."""

    def __init__(self, job: Job, steps_are_contiguous: bool) -> None:
        self._job = job
        self.detector = StepDetector(job, steps_are_contiguous)
        self._last: list[_Exchange] = []
        self._current: list[_Exchange] = []
        self._position: int | None = None  # in the last step, while this one follows it

    def on(self, event: events.Event) -> Answer:
        if (position := self._position) is not None:
            expected, answer = self._last[position]
            if event is expected or event == expected:
                self._position = (position + 1) % len(self._last)
                self._job.training_steps += self._position == 0
                return answer
            self._position = None
            for missed, _ in self._last[:position]:
                self._ask(missed)
        return self._ask(event)

    def _ask(self, event: events.Event) -> Answer:
        detector = self.detector
        answer = Answer(detector.on(event), detector.awaits_ranges, detector.is_between_steps)
        if self._job.trains and len(self._current) < _MOST_EVENTS:
            self._current.append((event, answer))
        if self._current and answer.actions and any(close.counts for close in _closes(answer)):
            step, self._current = self._current, []
            if answer.is_between_steps and _teaches_nothing_more(step) and step == self._last:
                self._position = 0
            self._last = step
        return answer
