"""However a job ends, it ends as it would without us, and leaves its recording."""

import json
import os
import signal
import sys

import pytest

from support import processes
from torch_nvtx import report

JOB = """
    import os, signal, sys, time, torch, torch_nvtx
    model = torch.nn.Linear(4, 4)
    def step(): model(torch.ones(4)).sum().backward()
"""
HANDLERS = {
    "none": ("", 128 + signal.SIGTERM),
    "exits at once": ("signal.signal(15, lambda *_: os._exit(7))", 7),
}


@pytest.mark.parametrize(
    ("backend", "handler"),
    [("nsys", "none"), ("recorder", "none"), ("torch", "none"), ("torch", "exits at once")],
)
def test_sigterm_leaves_the_steps_so_far(request, tmp_path, backend, handler):
    if backend == "nsys":
        request.getfixturevalue("nsys")
    statement, code = HANDLERS[handler]
    # With no handler, the signal must also end a job that hangs in C, as in a collective.
    hang = "time.sleep(600)" if statement else "libc.pthread_mutex_lock(held)"
    text = f"""{JOB}
    [step() for _ in range(20)]
    import ctypes
    (libc := ctypes.CDLL(None)).pthread_mutex_lock(held := ctypes.create_string_buffer(64))
    assert signal.getsignal(15) == signal.SIG_DFL
    {statement}
    print("far in", flush=True)
    {hang}
    """
    words = "profile", "--backend", backend, "-o", "out", sys.executable
    command = sys.executable, "-m", "torch_nvtx", *words, processes.script(tmp_path, text)
    with processes.running(*command, cwd=tmp_path) as job:
        processes.read_until(job, "far in")
        job.terminate()
        assert job.wait() == code
    assert report.read(*tmp_path.glob("out*")).steps == 20


SIGNALS_TO_SELF = {
    "kill": "os.kill(os.getpid(), 15)",
    "raise again": "signal.signal(15, lambda *_: None); signal.raise_signal(15); "
    "signal.signal(15, signal.SIG_DFL); signal.raise_signal(15)",
    "from C": "import ctypes; ctypes.CDLL(None).kill(os.getpid(), 15)",
}


@pytest.mark.parametrize("way", SIGNALS_TO_SELF)
def test_a_job_that_signals_itself_goes_no_further(tmp_path, way):
    text = f"""{JOB}
    import pickle; pickle.dumps(os.kill)
    [step() for _ in range(20)]; {SIGNALS_TO_SELF[way]}; os._exit(0)
    """
    words = "profile", "--backend=torch", "-o", "out", sys.executable
    command = sys.executable, "-m", "torch_nvtx", *words, processes.script(tmp_path, text)
    with processes.running(*command, cwd=tmp_path) as job:
        assert job.wait() == 128 + signal.SIGTERM
    assert way == "from C" or report.read(tmp_path / "out").steps == 20


def test_nsys_records_on_after_a_helper_is_ended_and_until_the_job_is(tmp_path, nsys):
    text = f"""{JOB}
    step()
    ready, tell = os.pipe()
    if not (helper := os.fork()):
        model(torch.ones(4)); os.write(tell, b"."); time.sleep(600)
    os.read(ready, 1); os.kill(helper, 15); os.waitpid(helper, 0)
    [step() for _ in range(19)]
    print(os.getpid(), "far in", flush=True); time.sleep(600)
    """
    words = "profile", "--backend=nsys", "-o", "out", sys.executable
    command = sys.executable, "-m", "torch_nvtx", *words, processes.script(tmp_path, text)
    with processes.running(*command, cwd=tmp_path) as job:
        os.kill(int(processes.read_until(job, "far in").split()[-3]), signal.SIGTERM)
        job.terminate()
        assert job.wait() == 128 + signal.SIGTERM
    assert max(rank.steps for rank in report.read(tmp_path / "out.nsys-rep").ranks) == 20


@pytest.mark.parametrize(
    ("options", "text", "code"),
    [
        (("--steps", 10), "[step() for _ in range(3)]; sys.exit(5)", 5),
        (("--steps", 2), "[step() for _ in range(3)]; 1 / 0", 1),
        (
            ("--capture",),
            "try:\n        with torch_nvtx.capture(): step(); 1 / 0\n    finally: time.sleep(1.5)",
            1,
        ),
    ],
    ids=["exit in the window", "error after it", "slow error that closes it"],
)
def test_stop_keeps_the_code_of_a_job_that_ends_by_itself(recorder, options, text, code):
    script = processes.script(recorder.folder, f"{JOB}    {text}")
    assert report.read(recorder.profile("--stop", *options, "python", script, code=code)).steps > 0


def test_nothing_is_printed_at_exit_beside_dill(recorder):
    text = f"""{JOB}
    import atexit, dill, gc
    atexit.unregister(gc.freeze)  # of the tests' quick start, which would keep the objects alive
    kept = torch_nvtx.steps(range(3)), torch_nvtx.Stepper(), iter(torch_nvtx.steps(range(3)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in torch.utils.data.DataLoader(torch.ones(4)): step(); optimizer.step()
    """
    recorder.profile("python", processes.script(recorder.folder, text))
    assert "Traceback" not in recorder.done.stderr


def test_a_plan_of_another_version_is_passed_over(recorder):
    plan = json.dumps({"status_folder": None, "of_a_later_version": 1})
    text = f"{JOB}    with torch_nvtx.range('work'): step()"
    assert recorder.run_text(text, TORCH_NVTX_PLAN=plan).names("") == ["work"]
    assert recorder.done.stderr.count("of another version") == 1
