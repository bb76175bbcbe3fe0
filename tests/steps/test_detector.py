"""The step detector alone, on scripts of events.

A script is words, each a piece of work with its return:

    A, B        a call of that model, with gradients and in train mode
    a, b        the same without gradients; with ! also in eval mode, as A! is with gradients
    A.m:x       model A's method m calls its layer x
    a/5, a/1c   tokens of that length; c with a cache, g from a function that generates
    back        backward
    o1, o2      an optimizer's step
    data        a wait for data
    compile     a compilation

The answer lists the steps as a report would read them: each its kind and its words.
"""

import re

import pytest

from torch_nvtx._steps import events
from torch_nvtx._steps.detector import Job, StepDetector
from torch_nvtx._wire import verdicts


def event_of(word):
    simple = {"back": events.Backward(), "data": events.Data(), "compile": events.Compiled()}
    if word in simple:
        return simple[word]
    if word[0] == "o":
        return events.Optimizer(word, word)
    model, mode, method, layer, length, flags = re.fullmatch(
        r"(\w)(!?)(?:\.(\w*):(\w+))?(?:/(\d+)(\w*))?", word
    ).groups()
    tokens = length and events.Tokens(
        int(length), has_cache="c" in flags, is_in_generate="g" in flags
    )
    return events.Call(model.upper(), model.isupper(), bool(mode), layer, method or None, tokens)


class Run:
    def __init__(self, script, steps_are_contiguous=True):
        self.ranges, self.counted, self.is_open = [], 0, False
        self.detector = StepDetector(Job(trains=" o" in f" {script}"), steps_are_contiguous)
        for word in script.split():
            self.tell(event := event_of(word))
            if self.is_open and word != "compile":
                self.ranges[-1]["words"].append(word)
            if isinstance(event, events.Work):
                self.tell(events.Done())
        self.tell(events.Stop())
        assert not self.is_open

    def tell(self, event):
        for action in self.detector.on(event):
            assert self.is_open is not isinstance(action, events.Open)
            if isinstance(action, events.Open):
                self.ranges.append({"words": []})
                self.is_open = True
            elif isinstance(action, events.Close):
                self.is_open, self.counted = False, self.counted + action.counts
            elif isinstance(action, events.Mark):
                meant = self.ranges[-1 - action.distance]
                if action.text == verdicts.JOINS:
                    self.ranges[-1]["words"][:0], meant["words"] = meant["words"], []
                else:
                    meant["verdict"] = action.text.removeprefix(verdicts.KIND)

    @property
    def steps(self):
        found = (r for r in self.ranges if r["words"] and r["verdict"] != verdicts.NO_STEP)
        return [f"{step['verdict']}: {' '.join(sorted(step['words']))}" for step in found]


def train(words, kind="train"):
    return [f"{kind}: {' '.join(sorted(words.split()))}"]


STEP = "A back o1 "
CASES = {
    "plain training": ("data A back o1 " * 3, train("data A back o1") * 3, 3),
    "accumulation": ("A back A back o1 " * 2, train("A back A back o1") * 2, 2),
    "optimizers together": ("A back o1 o2 " * 3, train("A back o1 o2") * 3, 3),
    "a second optimizer now and then": (
        "A back o1 A back o1 o2 A back o1",
        train(STEP) + train("A back o1 o2") + train(STEP),
        3,
    ),
    "a GAN": (
        "B A B back o1 B back o2 " * 2,
        (train("B A B back o1") + train("B back o2", "train#2")) * 2,
        4,
    ),
    "a GAN whose generator runs without gradients": (
        "data a B back o1 A B back o2 " * 3,
        (train("data a B back o1") + train("A B back o2", "train#2")) * 3,
        6,
    ),
    "a GAN's samples": (
        "data a B back o1 A B back o2 a data a B back o1",
        [
            *train("data a B back o1"),
            *train("A B back o2", "train#2"),
            "eval: a",
            *train("data a B back o1"),
        ],
        3,
    ),
    "a teacher": ("b! A back o1 " * 3, train("b! A back o1") * 3, 3),
    "a teacher on two views": ("b b A back o1 " * 2, train("b b A back o1") * 2, 2),
    "a frozen encoder of many views": (
        "b! b! b! c! A back o1 " * 2,
        train("b! b! b! c! A back o1") * 2,
        2,
    ),
    "a target network after the model": ("A b! back o1 " * 2, train("A b! back o1") * 2, 2),
    "evaluation": (f"{STEP} a! a! {STEP}", train(STEP) + ["eval: a!"] * 2 + train(STEP), 2),
    "evaluation first": (f"a! {STEP}", ["eval: a!", *train(STEP)], 1),
    "evaluation in train mode": (f"{STEP} a {STEP}", [*train(STEP), "eval: a", *train(STEP)], 2),
    "evaluation with gradients": (
        f"{STEP} A! A! {STEP}",
        train(STEP) + ["eval: A!"] * 2 + train(STEP),
        2,
    ),
    "evaluation of an average": (
        f"{STEP} b! b! b! {STEP}",
        train(STEP) + ["eval: b!"] * 3 + train(STEP),
        2,
    ),
    "evaluation within an accumulation": (
        "A back a! a! A back o1",
        ["eval: a!"] * 2 + train("A back A back o1"),
        1,
    ),
    "evaluation through a frozen backbone": (
        "b! A back o1 b! a! b! a!",
        train("b! A back o1") + ["eval: a! b!"] * 2,
        1,
    ),
    "a helper that is then evaluated": (
        "a A back o1 a a a a",
        [*train("a A back o1"), "incomplete: a a", "eval: a", "eval: a"],
        1,
    ),
    "training in eval mode": ("A! back o1 " * 2, train("A! back o1") * 2, 2),
    "no modules": ("back o1 back o1 o1", train("back o1") + train("back o1 o1"), 2),
    "an unfinished step": (f"{STEP} A back", [*train(STEP), "incomplete: A back"], 1),
    "a step that compiles": (
        f"{STEP} compile {STEP * 2}",
        [*train(STEP), *train(STEP, "compiled"), *train(STEP)],
        3,
    ),
    "inference": ("a! a! a!", ["A: a!"] * 3, 3),
    "inference with gradients": ("A A A", ["A: A"] * 3, 3),
    "a pipeline": ("a b b c", ["A: a", "B: b", "B: b", "C: c"], 4),
    "backward with no optimizer": ("A data back " * 3, ["A: A back data"] * 3, 3),
    "another entry point": ("a.m:x a.m:y " * 3, ["A: a.m:x a.m:y"] * 3, 3),
    "two entry points": (
        "a.m:x a.m:y a.n:z a.n:z",
        ["A: a.m:x a.m:y", "A.n: a.n:z", "A.n: a.n:z"],
        3,
    ),
    "layers that the script calls": ("a.:x a.:y " * 2, ["A: a.:x a.:y"] * 2, 2),
    "generation with a cache": (
        "a/5c a/1c a/1c a/7c a/1c",
        ["prefill: a/5c", "decode: a/1c", "decode: a/1c", "prefill: a/7c", "decode: a/1c"],
        5,
    ),
    "generation with none": (
        "a/5g a/6g a/6g a/3g",
        ["prefill: a/5g", "decode: a/6g", "decode: a/6g", "prefill: a/3g"],
        4,
    ),
    "generation within training": (
        f"{STEP} a/5c a/1c {STEP}",
        [*train(STEP), "prefill: a/5c", "decode: a/1c", *train(STEP)],
        2,
    ),
    "scoring after generation": (
        f"{STEP} a/5c a/1c a!/5",
        [*train(STEP), "prefill: a/5c", "decode: a/1c", "eval: a!/5"],
        1,
    ),
    "batches of different lengths": ("a/5 a/6 a/1", ["A: a/5", "A: a/6", "A: a/1"], 3),
}


@pytest.mark.parametrize("steps_are_contiguous", [True, False], ids=["main thread", "other thread"])
@pytest.mark.parametrize(("script", "steps", "counted"), CASES.values(), ids=CASES)
def test_steps(script, steps, counted, steps_are_contiguous):
    run = Run(script, steps_are_contiguous)
    if not steps_are_contiguous and script.startswith("data"):  # no step has begun there yet
        steps = [steps[0].replace(" data", ""), *steps[1:]]
    assert (run.steps, run.counted) == (steps, counted)


def test_once_a_pattern_is_known_a_step_is_one_range():
    assert len(Run("b A back o1 o2 " * 10).ranges) - len(Run("b A back o1 o2 " * 5).ranges) == 5


def test_a_step_waits_for_the_scripts_ranges_to_close():
    detector = StepDetector(Job(trains=True))
    detector.on(events.Optimizer(1, 1))
    assert detector.on(events.Done(is_in_range=True)) == []
    assert events.Close(counts=True) in detector.on(events.RangesClosed())


def test_a_call_that_raised_is_no_step():
    detector = StepDetector(Job())
    detector.on(events.Call("A"))
    assert events.Mark(verdicts.INCOMPLETE) in detector.on(events.Call("A"))
