"""`torch-nvtx status`, on jobs that run."""

import json
import os
import signal
import sys
import time

import pytest

from support import processes
from torch_nvtx import cli

LOOP = """\
import ctypes, gc, time, torch, torch.distributed as dist; from torch.utils import data
model, slow = torch.nn.Linear(4, 4), lambda batch: time.sleep(0.6)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
"""
ALONE = f"""{LOOP}\
heap = [[n] for n in range(2_000_000)]; loader = data.DataLoader([0], collate_fn=slow)
for step in range(10_000):
    model(torch.ones(4)).sum().backward(); time.sleep(0.01)
    if step == 20: time.sleep(0.6)
    if step in (25, 30): [gc.collect() for _ in range(4)] if step == 30 else list(loader)
    if step == 40: print("hangs", flush=True); ctypes.PyDLL(None).sleep(600)
    optimizer.step()
"""
# The collective does not block, as with NCCL, so the others wait only in their next step.
TOGETHER = f"""{LOOP}dist.init_process_group("gloo")
for step in range(10_000):
    step and work.wait(); model(torch.ones(4)).sum().backward()
    if step == 20 and dist.get_rank() == 1: print("hangs", flush=True); time.sleep(600)
    work = dist.all_reduce(torch.ones(1), async_op=True)
    optimizer.step()
"""


def start(folder, text, *flags, launcher=()):
    command = sys.executable, "-m", "torch_nvtx", "profile", "--recorder", *flags, "--"
    job = sys.executable, *launcher, processes.script(folder, text)
    return processes.running(*command, *job, cwd=folder, GLOO_SOCKET_IFNAME="lo")


def status(job, capsys, until):
    deadline = time.monotonic() + 30
    while True:
        assert cli.main(["status", str(job.pid), "--format", "json"]) == 0
        if until(ranks := json.loads(capsys.readouterr().out)["ranks"]):
            return ranks
        assert time.monotonic() < deadline, ranks
        time.sleep(0.2)


@pytest.mark.spawns
def test_slow_steps_and_a_hang_that_holds_the_gil_after_the_window(tmp_path, capsys):
    with start(tmp_path, ALONE, "--skip=2", "--steps=2") as job:
        processes.read_until(job, "hangs")
        (rank,) = status(job, capsys, lambda ranks: ranks[0]["stuck"])
        assert cli.main(["status", str(job.pid)]) == 0
        os.kill(rank["pid"], signal.SIGKILL)
        at_the_end = job.stdout.read()
    slow = {each["step"]: (each["cause"], each["source"]) for each in rank["slow_steps"]}
    assert (slow[20], slow[30][0]) == (("cpu_work", "script.py:7"), "gc")
    assert slow[25] == ("data_wait", "script.py:2")
    assert (rank["steps"], rank["stuck"]["step"], rank["stuck"]["source"]) == (
        40,
        40,
        "script.py:9",
    )
    assert "Stuck in step 40" in capsys.readouterr().out
    assert "own work or wait at script.py:7" in at_the_end
    assert "cut off in step 40, and was last seen at script.py:9" in at_the_end


@pytest.mark.spawns
def test_the_rank_that_others_wait_for_is_first(tmp_path, capsys):
    with start(tmp_path, TOGETHER, "--on-demand", launcher=processes.torchrun(2)) as job:
        processes.read_until(job, "hangs")
        ranks = status(job, capsys, lambda ranks: all(rank["stuck"] for rank in ranks))
        (folder,) = (each for each in os.scandir(f"/proc/{job.pid}/fd") if each.is_dir())
        assert folder.stat().st_mode & 0o077 == 0
    found = [(rank["rank"], rank["holds_up_others"], rank["stuck"]["source"]) for rank in ranks]
    assert found == [(1, True, "script.py:7"), (0, False, "script.py:6")]


@pytest.mark.parametrize(
    ("pid", "message"), [(os.getppid(), "is not a"), (10**8, "no process")], ids=["other", "none"]
)
def test_another_process_is_refused(capsys, pid, message):
    assert cli.main(["status", str(pid)]) == 2
    assert message in capsys.readouterr().err
