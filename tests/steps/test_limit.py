"""A recording ends by itself, and the job runs on."""

import shutil
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import torch_nvtx
from support import processes
from support.isolation import stopped_session
from support.reports import named, noted
from torch_nvtx import report


@pytest.fixture
def _thousand_events(monkeypatch):
    monkeypatch.setattr("torch_nvtx._steps.limit.MOST_EVENTS", 1000)
    monkeypatch.setattr("torch_nvtx._errors._warned", set())
    with stopped_session():
        yield


thousand_events = pytest.mark.usefixtures("_thousand_events")


def work(count):
    for _ in range(count):
        with torch_nvtx.range("work"):
            pass


def train(steps):
    """Each step has 100 ranges and marks."""
    model = nn.Sequential(nn.Linear(2, 2), *(nn.Tanh() for _ in range(46)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
    for _ in steps:
        model(torch.ones(2)).sum().backward()
        optimizer.step()


@thousand_events
@pytest.mark.parametrize("skip", [0, 3])
@pytest.mark.parametrize("loop", [list, torch_nvtx.steps], ids=["found", "marked"])
def test_a_block_ends_with_the_step_that_reaches_the_limit(loop, skip):
    with pytest.warns(RuntimeWarning, match='count="all"'), torch_nvtx.profile(skip) as run:
        train(loop(range(40)))
    assert (run.report.steps, named(run.report, "Sequential.46").backward.calls) == (10, 10)
    assert (noted(run.report, "limit"), noted(run.report, "incomplete")) == (True, False)


@thousand_events
@pytest.mark.parametrize("count", ["all", 30])
def test_chosen_steps_have_no_limit_of_ranges(count):
    with warnings.catch_warnings(), torch_nvtx.profile(count=count) as run:
        warnings.simplefilter("error")
        train(range(30))
    assert (run.report.steps, noted(run.report, "limit")) == (30, False)


@thousand_events
def test_a_block_with_no_steps_ends_at_the_limit():
    with pytest.warns(RuntimeWarning, match="limit"), torch_nvtx.profile() as run:
        work(5000)
    assert named(run.report, "work").forward.calls == 999  # and the window's range


@thousand_events
def test_a_step_that_never_ends_is_cut_at_twice_the_limit():
    with pytest.warns(RuntimeWarning, match="limit"), torch_nvtx.profile() as run:
        [work(5000) for _ in torch_nvtx.steps(range(1))]
    assert 1990 < named(run.report, "work").forward.calls <= 2000


@thousand_events
def test_all_steps_take_at_most_half_of_the_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1, free=1_000_000))
    with pytest.warns(RuntimeWarning, match="half"), torch_nvtx.profile(count="all") as run:
        train(range(100))
    run.save(tmp_path / "trace.json")
    assert 350_000 < (tmp_path / "trace.json").stat().st_size <= 500_000


SMALL_DISK = """
import shutil, types
shutil.disk_usage = lambda _: types.SimpleNamespace(total=1, free=100_000_000)
"""


def on_small_disk(folder, backend, text):
    script = processes.script(folder, SMALL_DISK + text)
    main = f"{SMALL_DISK}import sys, torch_nvtx.cli; sys.exit(torch_nvtx.cli.main())"
    words = "profile", "--backend", backend, "-o", "out", "--", sys.executable, script
    done = processes.python("-c", main, *words, cwd=folder, code=3)
    assert done.stderr.count("--steps all") == 1
    (path,) = folder.glob("out*")
    assert sum(file.stat().st_size for file in (path, *path.glob("*"))) < 30_000_000
    return report.read(path)


@pytest.mark.parametrize("backend", ["nsys", "torch", "recorder"])
def test_the_command_ends_at_a_tenth_of_the_disk(request, tmp_path, backend):
    if backend == "nsys":
        request.getfixturevalue("nsys")
    text = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(2, 2), *(torch.nn.Tanh() for _ in range(200)))
for _ in range(400): model(torch.ones(2)).sum().backward()
raise SystemExit(3)
"""
    result = on_small_disk(tmp_path, backend, text)
    assert 10 < result.steps == named(result, "Sequential.200").backward.calls < 150
    assert not noted(result, "incomplete")


def test_other_libraries_ranges_are_ended_too(profiler):
    text = """
import nvtx, pathlib, time
for _ in range(199):
    if pathlib.Path("out.nsys-rep").exists(): break
    for _ in range(2000): nvtx.push_range("theirs"); nvtx.pop_range()
    time.sleep(0.01)
import torch
raise SystemExit(3)
"""
    result = on_small_disk(profiler.folder, "nsys" if profiler.nsys else "recorder", text)
    assert 0 < sum(row.forward.calls for row in result.rows if row.name == "theirs") < 398_000
