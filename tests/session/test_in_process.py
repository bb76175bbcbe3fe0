"""`profile()` and `emit_to_profiler()`, with the test process's own session out of the way."""

import json
import socket
import threading

import pandas as pd
import pytest
import torch
from torch import nn

import torch_nvtx
from support.isolation import stopped_session
from support.reports import named
from torch_nvtx import report


@pytest.fixture
def _alone():
    with stopped_session():
        yield


alone = pytest.mark.usefixtures("_alone")


class Job:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 4))
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 5)

    def train(self, steps=1):
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.model(torch.ones(4)).sum().backward()
            self.optimizer.step()
            self.scheduler.step()


def why_no_report(run):
    with pytest.raises(report.Error) as raised:
        _ = run.report
    return str(raised.value)


def kinds(run):
    return [(kind.name, kind.steps) for kind in run.report.kinds]


@alone
def test_again_and_again_with_nothing_left_behind():
    job = Job()
    job.train()
    owners = nn.Module, type(job.optimizer), job.optimizer, torch.autograd, torch.autograd.profiler
    before = [{k: v for k, v in vars(owner).items() if callable(v)} for owner in owners]
    for steps, options in ((3, {}), (2, {"skip": 9, "count": 2})):
        with torch_nvtx.profile(**options) as run:
            job.train(20 if options else steps)
        assert kinds(run) == [("train", steps)]
        assert named(run.report, "Sequential.0").backward.calls == steps
        assert named(run.report, "optimizer").forward.calls == steps
    assert before == [{k: v for k, v in vars(owner).items() if callable(v)} for owner in owners]
    frame = pd.DataFrame(run.report.records())
    assert list(frame.query("name == 'Sequential.0'").phase) == ["forward", "backward"]


@alone
def test_an_optimizer_of_another_model_does_not_make_it_train():
    _, model = Job(), nn.Linear(2, 2)
    with torch_nvtx.profile(count=2) as run:
        [model(torch.ones(2)).sum().backward() for _ in range(4)]
    assert kinds(run) == [("Linear", 2)]


@alone
def test_earlier_annotations_odd_names_and_other_threads():
    job, name = Job(), 'é "100%": \\n'
    loop = torch_nvtx.steps(range(9), name="mine")
    with torch_nvtx.instrument(job.model, "net"), torch_nvtx.profile(skip=2, count=3) as run:
        for _ in loop:
            with torch_nvtx.range(name, domain="a: b"):
                job.train()
            thread = threading.Thread(target=torch_nvtx.annotate("aside")(lambda: None))
            thread.start(), thread.join()
    assert kinds(run) == [("mine", 3)]
    assert named(run.report, name).domain == "a: b"
    assert [named(run.report, each).forward.calls for each in ("net.0", "aside")] == [3, 3]


@alone
def test_an_error_stops_the_session_and_passes_on(tmp_path):
    job, run = Job(), torch_nvtx.profile()

    def fail():
        with run:
            job.train(2)
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert (torch_nvtx.is_profiling(), run.report.steps) == (False, 2)
    for path in (tmp_path / "a.json", tmp_path / "a.json.gz"):
        run.save(path)
        assert report.read(path) == run.report
    assert f'"{socket.gethostname()}"' not in (tmp_path / "a.json").read_text()


@alone
@pytest.mark.parametrize(("options", "cause"), [({}, "no module"), ({"skip": 5}, "skip is 5")])
def test_an_empty_block_says_why(options, cause):
    with torch_nvtx.profile(**options) as run:
        assert "after its `with` block" in why_no_report(run)
    assert cause in why_no_report(run)


@alone
@pytest.mark.parametrize("when", ["before", "warming up", "later"])
def test_the_programs_own_profiler_comes_first(when):
    job, schedule = Job(), torch.profiler.schedule(wait=0, warmup=1, active=9)
    theirs = torch.profiler.profile(schedule=schedule)

    def start():
        theirs.start()
        theirs.step() if when != "warming up" else None

    def both():
        start() if when != "later" else None
        with torch_nvtx.profile() as run:
            job.train(2)
            start() if when == "later" else None
        return run

    with pytest.warns(RuntimeWarning, match="emit_to_profiler"):
        run = both()
    theirs.step(), job.train(), theirs.stop()
    assert "aten::addmm" in {event.name for event in theirs.events()}
    if when == "later":
        assert run.report.steps == 2
    else:
        assert "own torch.profiler" in why_no_report(run)


def test_under_an_nvtx_tool_the_ranges_go_there(record):
    run = torch_nvtx.profile()
    with record() as trace, pytest.warns(RuntimeWarning, match="attached already"), run:
        Job().train()
    assert ("Sequential.0" in trace.names("Gradient"), trace.names("torch_nvtx")) == (
        True,
        ["capture"],
    )
    assert "attached already" in why_no_report(run)


@alone
def test_layers_nest_in_each_trace_of_the_programs_profiler(tmp_path):
    def save(theirs):
        theirs.export_chrome_trace(str(tmp_path / f"{theirs.step_num}.json"))

    job, schedule = Job(), torch.profiler.schedule(wait=1, warmup=1, active=2)
    with torch_nvtx.emit_to_profiler():
        with torch.profiler.profile(schedule=schedule, on_trace_ready=save) as theirs:
            for _ in range(9):
                job.train()
                with torch_nvtx.range("across the edge"):
                    theirs.step()
    for path in (tmp_path / "4.json", tmp_path / "8.json"):
        row = named(report.read(path), "Sequential.0")
        assert (row.module_class, row.forward.calls, row.backward.calls) == ("Linear", 2, 2)
        events = [e for e in json.loads(path.read_text())["traceEvents"] if e["ph"] == "X"]
        ours = [e for e in events if e["name"].startswith(("Forward: ", "Gradient: "))]
        assert len(ours) == 16
        for a, b in ((a, b) for a in ours for b in events):
            first, second = sorted((a, b), key=lambda event: event["ts"])
            assert not second["ts"] < first["ts"] + first["dur"] < second["ts"] + second["dur"]


@alone
def test_what_compiled_in_one_block_is_no_concern_of_the_next(recwarn):
    torch.compiler.reset()
    job, steps = Job(), []
    job.model = torch.compile(job.model, backend="aot_eager")
    for _ in range(3):
        with torch_nvtx.profile() as run:
            job.train(3)
        steps.append(run.report.steps)
        assert named(run.report, "Sequential").forward.calls == steps[-1]
    assert steps == [2, 3, 3]
    assert not [each for each in recwarn if "torch_nvtx:" in str(each.message)]


@alone
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 has no TorchScript")
def test_a_model_that_is_first_called_by_jit_trace(recwarn):
    with torch_nvtx.profile() as run:
        torch.jit.trace(nn.Sequential(nn.Linear(4, 4)), torch.ones(4), check_trace=False)
    assert named(run.report, "Sequential.0").parameters == 20
    assert not [each for each in recwarn if "torch_nvtx:" in str(each.message)]


@alone
def test_a_callers_locals_stay_as_they_were():
    class Trainer(nn.Sequential):
        def run(self, rate):
            settings, later = locals(), 1
            self[0](torch.ones(later))
            return sorted(settings), lambda: self

    with torch_nvtx.profile() as run:
        assert Trainer(nn.Linear(1, 1)).run(0.1)[0] == ["rate", "self"]
    assert named(run.report, "Trainer.0").forward.calls == 1


@alone
def test_the_programs_record_function_ranges_are_in_the_trace(tmp_path):
    with torch_nvtx.profile() as run, torch.profiler.record_function('say "this"'):
        Job().train()
    run.save(tmp_path / "trace.json")
    names = [e["name"] for e in json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]]
    assert {"say %22this%22", "Optimizer.step#SGD.step", "Forward: Sequential.0"} <= set(names)
