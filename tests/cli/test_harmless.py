"""A job does the same under `profile` as without it, and nothing of the user's is lost."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import ROOT, processes
from support.reports import named
from torch_nvtx import cli, report

TRACE = ROOT / "tests/stored/trace-1.json"


def answers(done):
    return json.loads(done.stdout.partition("ANSWERS")[2].splitlines()[0])


def test_ordinary_programs_give_the_same_answers(recorder):
    script = ROOT / "tests/scripts/ordinary_programs.py"
    unprofiled = processes.python(script, cwd=recorder.folder)
    plain = answers(unprofiled)
    path = recorder.profile("--step-on", "call", "python", script)
    assert len(plain) == 10
    assert "None" not in plain.values()
    assert answers(recorder.done) == plain
    assert "RuntimeWarning: torch_nvtx:" not in recorder.done.stderr
    # On Python 3.13.0, torch gives a warning of its own in both runs.
    assert recorder.done.stderr.count("RuntimeWarning") == unprofiled.stderr.count("RuntimeWarning")
    calls = [row.forward.calls for row in report.read(path).rows if row.module_class == "Linear"]
    assert max(calls) > 3000  # the recording went on after the descriptors were closed


def test_a_closed_lock_file_is_not_mistaken_for_the_programs_own(tmp_path):
    script = """
        import os
        from torch_nvtx._steps.peers import Peers
        peers = Peers()
        os.closerange(3, 256)
        with open("results", "wb", buffering=0) as file:
            peers.set_busy(True)
            file.write(b"precious")
    """
    processes.python(processes.script(tmp_path, script), cwd=tmp_path, LOCAL_RANK=3)
    assert (tmp_path / "results").read_bytes() == b"precious"


def descendants(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return [pid, *(each for child in children for each in descendants(child))]


def kill_all(pid, number):
    for each in descendants(pid):
        os.kill(each, number)


def test_a_signal_reaches_the_script_once_however_it_is_sent(profiler):
    text = """
        import os, pathlib, signal, time, torch
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)  # as `timeout` does
        signal.signal(signal.SIGUSR1, lambda *_: print("handled", flush=True))
        torch.nn.Linear(2, 2)(torch.ones(2))
        print("ready", flush=True)
        while not pathlib.Path("enough").exists():
            time.sleep(0.01)
    """
    command = [sys.executable, "-m", "torch_nvtx", "profile", "--recorder"][
        : 5 - bool(profiler.nsys)
    ]
    with subprocess.Popen(
        [*command, "python", processes.script(profiler.folder, text)],
        cwd=profiler.folder,
        env=processes.environment(),
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            assert any("ready" in line for line in process.stdout)
            for send in (os.kill, os.killpg, kill_all):
                send(process.pid, signal.SIGUSR1)
                assert any("handled" in line for line in process.stdout)
                time.sleep(1)  # for a second delivery, if there were one
        finally:
            (profiler.folder / "enough").touch()
        rest = process.stdout.read()
    assert (process.returncode, "handled" in rest, "Linear" in rest) == (0, False, True)


def test_a_failed_write_keeps_the_old_output(tmp_path):
    (page := tmp_path / "page.html").write_text("old")
    # Without -B the size limit also cuts Python's cached bytecode, which breaks later imports.
    command = sys.executable, "-B", "-m", "torch_nvtx", "report", TRACE, "-f", "-o", page
    done = processes.run("bash", "-c", 'ulimit -f 1; exec "$@"', "bash", *command, code=2)
    assert "too large" in done.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_output_keeps_its_link_and_its_mode(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(target)
    assert cli.main(["report", str(TRACE), "-f", "-o", str(link)]) == 0
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert target.read_text().startswith("rank,")


def test_standard_output_as_the_output_keeps_what_is_around_it(tmp_path):
    command = sys.executable, "-m", "torch_nvtx", "report", TRACE, "-f", "-o", "/dev/stdout"
    processes.run(
        "bash", "-c", '(echo before; "$@"; echo after) >> log', "-", *command, cwd=tmp_path
    )
    lines = (tmp_path / "log").read_text().splitlines()
    assert (lines[0], "2 steps" in " ".join(lines), lines[-1]) == ("before", True, "after")


def test_a_run_that_records_nothing_keeps_the_old_profile(profiler):
    script = processes.script(profiler.folder, "import nvtx\nwith nvtx.annotate('old'): pass")
    path = profiler.profile("python", script)
    before = sorted(profiler.folder.rglob("*"))
    profiler.profile("--force", "--steps", 1, "python", "missing.py", code=2)
    assert named(report.read(path), "old").forward.calls == 1
    assert sorted(profiler.folder.rglob("*")) == before


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_read_shows_its_progress(monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(cli._progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    with cli._progress.progress_bar() as update:
        time.sleep(0.3)
        update("Reading [bold]a.json", 0.5)
        time.sleep(0.3)
    shown = capsys.readouterr().err
    assert ("Reading [bold]a.json" in shown, "50%" in shown) == (True, is_terminal)


def test_a_fork_while_another_thread_names_its_first_gradient_ranges(recorder):
    text = """
        import os, threading, torch, torch_nvtx
        deep = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(5000)))
        with torch_nvtx.instrument(deep):
            y = deep(torch.ones(1, requires_grad=True))
        (thread := threading.Thread(target=y.backward)).start()
        while thread.is_alive():
            if (child := os.fork()) == 0:
                torch_nvtx.mark("child", domain=f"new {os.getpid()}")
                os._exit(0)
            os.waitpid(child, 0)
    """
    assert len(recorder.run_text(text, timeout=60).ranges("Gradient")) == 5001
