"""A step that repeats passes by the detector, and gets the answers that the detector would give."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from torch_nvtx._steps import events
from torch_nvtx._steps.detector import Job, StepDetector
from torch_nvtx._steps.routine import Routine

DONE = events.Done()
MODEL = [events.Call("A"), DONE]
BACKWARD = [events.Backward(), DONE]
OPTIMIZER = [events.Optimizer(1, 1), DONE]
TEACHER = [events.Call("B", has_grad=False), DONE]
STEP = [*MODEL, *BACKWARD, *OPTIMIZER]
PIECES = [
    MODEL,
    BACKWARD,
    OPTIMIZER,
    TEACHER,
    STEP,
    STEP,
    [events.Call("A")],  # which raised
    [events.Call("A", has_grad=False, is_eval_mode=True), DONE],
    [events.Call("A", layer="x", method="encode"), DONE],
    [events.Call("B", has_grad=False, tokens=events.Tokens(1, has_cache=True)), DONE],
    [events.Optimizer(2, 2), DONE],
    [events.Optimizer(1, 1), events.Done(is_in_range=True), events.RangesClosed()],
    [events.Data("training")],
    [events.Data("validation")],
    [events.Preparation()],
    [events.Compiled()],
    [events.Stop()],
]

rounds = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map(
    lambda pieces: [event for piece in pieces for event in piece]
)
# Each loop may be cut short in its last round.
loops = st.builds(
    lambda round_, repeats, rest: round_ * repeats + round_[:rest],
    rounds,
    st.integers(1, 6),
    st.integers(0, 8),
)


@settings(max_examples=500, deadline=None)
@given(st.lists(loops, max_size=5), st.booleans())
# The teacher would pass for a helper if the steps between its calls went uncounted.
@example([STEP, TEACHER, STEP * 2, STEP * 6, TEACHER, STEP], True)
def test_the_answers_are_the_detectors(program, is_contiguous):
    job, its_job = Job(trains=True), Job(trains=True)
    routine, detector = Routine(job, is_contiguous), StepDetector(its_job, is_contiguous)
    for event in [*(event for loop in program for event in loop), events.Stop()]:
        actions = detector.on(event)
        assert routine.on(event) == (actions, detector.awaits_ranges, detector.is_between_steps)
    assert job == its_job


def test_the_detector_hears_of_three_like_steps_and_then_of_an_unlike_one(monkeypatch):
    routine, heard = Routine(Job(trains=True), True), []
    on = routine.detector.on
    monkeypatch.setattr(routine.detector, "on", lambda event: heard.append(event) or on(event))
    for event in STEP * 50 + MODEL + TEACHER:
        routine.on(event)
    assert heard == STEP * 3 + MODEL + TEACHER
