"""Windows of jobs that run on, on each back end."""

import os
import shutil
import sys
import time

import pytest

from support import processes, recording
from support.reports import named
from torch_nvtx import report

JOB = """
    import os, sys, time, torch, torch_nvtx, torch.distributed as dist
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(10**6):
        with torch_nvtx.range(f"at {step}"):
            model(torch.ones(4)).sum().backward()
        optimizer.step()
        time.sleep(0.005)
        if step == 20:
            print("far in", flush=True)
"""


@pytest.fixture(params=["nsys", "torch", "recorder"])
def backend(request):
    if request.param == "nsys":
        request.getfixturevalue("nsys")
    return f"--backend={request.param}"


def profiling(folder, text, *options, launcher=(), **variables):
    command = sys.executable, *launcher, processes.script(folder, text)
    words = sys.executable, "-m", "torch_nvtx", "profile", "-o", "out", *options, "--", *command
    return processes.running(*words, cwd=folder, **variables)


def steps_in(result, rank=0):
    return [row.name for row in result.rows if row.name.startswith("at ") and row.rank == rank]


def test_stop_ends_the_job_after_exactly_the_chosen_steps(tmp_path, backend):
    with profiling(tmp_path, JOB, backend, "--skip", 30, "--steps", 2, "--stop") as job:
        assert "from 2 steps" in job.stdout.read()
        assert job.wait() == 0
    assert steps_in(report.read(*tmp_path.glob("out*"))) == ["at 30", "at 31"]


def test_the_table_comes_while_the_job_runs_on(tmp_path, nsys):
    with profiling(tmp_path, JOB, "--skip", 2, "--steps", 2) as job:
        assert "from 2 steps" in processes.read_until(job, "the profile is in")
        assert job.poll() is None


def test_triggers_record_the_same_steps_on_all_ranks(tmp_path, backend):
    with profiling(tmp_path, JOB, backend, "--on-demand", launcher=processes.torchrun(2)) as job:
        processes.read_until(job, "far in")
        for steps in (2, 3):
            printed = processes.cli("trigger", job.pid, "--steps", steps).stdout
            result = report.read(printed.rpartition("The profile is in ")[2].strip())
            assert [(rank.rank, rank.steps) for rank in result.ranks] == [(0, steps), (1, steps)]
            assert steps_in(result, 0) == steps_in(result, 1)
            layers = [row for row in result.rows if row.module_class == "Linear"]
            assert [row.backward.calls for row in layers] == [1] * 2 * steps
        assert job.poll() is None


def test_triggers_under_an_older_nsys(tmp_path):
    older = os.environ.get("TORCH_NVTX_TEST_OLDER_NSYS") or pytest.skip("no older nsys is named")
    variables = {"TORCH_NVTX_NSYS": older, "TMPDIR": tmp_path}  # two versions must not share one
    with profiling(tmp_path, JOB, "--backend=nsys", "--on-demand", **variables) as job:
        processes.read_until(job, "far in")
        for steps in (2, 3):
            printed = processes.cli("trigger", job.pid, "--steps", steps, **variables).stdout
            assert f"from {steps} steps" in printed


@pytest.mark.parametrize(
    ("version", "flag", "cause"),
    [
        ("2021.3.2", "--skip=1", "is version 2021.3.2"),
        ("2023.2.3", "--on-demand", "2023.2.3 is too"),
    ],
)
def test_an_nsys_that_is_too_old_is_named(tmp_path, version, flag, cause):
    text = f"#!/bin/sh\necho NVIDIA Nsight Systems version {version}.1004-33186433v0"
    (nsys := processes.script(tmp_path, text, "nsys")).chmod(0o755)
    words = "profile", "--backend=nsys", flag, "true"
    assert cause in processes.cli(*words, cwd=tmp_path, code=2, TORCH_NVTX_NSYS=nsys).stderr


def test_a_trigger_works_after_one_was_abandoned_and_the_folder_was_cleared(tmp_path, backend):
    (folder := tmp_path / "profiles").mkdir()
    with profiling(tmp_path, JOB, backend, "--on-demand", "-o", folder / "out") as job:
        processes.read_until(job, "far in")
        endless = sys.executable, "-m", "torch_nvtx", "trigger", job.pid, "--steps", 10**6
        with processes.running(*endless, cwd=tmp_path):
            time.sleep(1.5)  # most likely it has begun by then, and nothing depends on that
        assert "from 2 steps" in processes.cli("trigger", job.pid, "--steps", 2).stdout
        shutil.rmtree(folder)
        assert "from 3 steps" in processes.cli("trigger", job.pid).stdout


def test_a_trigger_never_hangs(tmp_path):
    with profiling(tmp_path, "import time; time.sleep(600)", "--recorder", "--on-demand") as job:
        processes.read_until(job, "torch-nvtx trigger")
        assert "no step" in processes.cli("trigger", job.pid, "--wait", 1, code=2).stderr
    assert "ended" in processes.cli("trigger", job.pid, code=2).stderr


LOOPS = {
    "together": "model(x).sum().backward(); first.step(); second.step()",
    "in turns": "model(x).sum().backward(); (second if step % 3 else first).step()",
    "at times": "model(x).sum().backward(); first.step(); step % 2 and second.step()",
    "accumulating": "[model(x).sum().backward() for _ in 'ab']; scaler.step(first)",
    "evaluating": "model(x).sum().backward(); first.step(); step % 7 or evaluate()",
    "serving": "evaluate()",
}


def test_skipped_steps_are_counted_rightly_and_cost_no_ranges(recorder):
    text = """
        import sys, torch, torch_nvtx
        from torch_nvtx._session.session import session
        session.stop()
        for name, body in zip(sys.argv[1::2], sys.argv[2::2]):
            model, x = torch.nn.Linear(2, 2), torch.ones(2)
            first, second = (torch.optim.SGD([weight], 0.0) for weight in model.parameters())
            scaler = torch.amp.GradScaler("cpu", enabled=False)
            evaluate = torch.no_grad()(lambda: (model.eval()(x), model.train()))
            model.register_forward_hook(lambda *_: seen.append(session.is_recording))
            with torch_nvtx.profile(skip=40, count=2) as run:
                seen = []
                for step in range(60):
                    with torch_nvtx.range(f"at {step}"):
                        exec(body)
            assert not any(seen[2:30] + seen[-10:]), name
            run.save(f"{name}.json")
    """
    arguments = [word for pair in LOOPS.items() for word in pair]
    processes.python(processes.script(recorder.folder, text), *arguments, cwd=recorder.folder)
    found = {name: steps_in(report.read(recorder.folder / f"{name}.json")) for name in LOOPS}
    assert found == {name: ["at 40", "at 41"] for name in LOOPS}


def test_a_window_compiles_nothing_anew(recorder):
    text = """
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
        optimizer, compiled = torch.optim.SGD(model.parameters(), 0.0), torch.compile(model)
        for step in range(30):
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                compiled(torch.ones(4, 4)).sum().backward(), optimizer.step()
    """
    script = processes.script(recorder.folder, text)
    path = recorder.profile("--skip", 15, "--steps", 2, "python", script)
    assert named(report.read(path), "Sequential.0").backward.calls == 2
    assert recording.from_recorder(path).names("Gradient").count("Sequential.0") == 2
