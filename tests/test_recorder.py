import json
import signal
import sys

import pytest

from support import processes, recording
from torch_nvtx.record._backends import recorder_library


def test_each_process_gets_a_whole_trace_however_it_ends(recorder):
    trace = recorder.run_text(
        """
        import os, signal, torch_nvtx
        with torch_nvtx.range("parent"):
            if (child := os.fork()) == 0:
                with torch_nvtx.range("child"):
                    pass
                os._exit(0)
            os.waitpid(child, 0)
        torch_nvtx.range_push("open")
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        code=-signal.SIGKILL,
    )
    assert trace.one("", "child").process != trace.one("", "parent").process
    assert trace.unclosed() == ["open"]
    for path in recorder.output.iterdir():
        assert json.loads(path.read_bytes())["otherData"] == {"recorder": "torch_nvtx", "format": 1}


def test_an_unwritable_folder_is_named_and_the_program_goes_on(tmp_path):
    variables = {
        "NVTX_INJECTION64_PATH": recorder_library(),
        "TORCH_NVTX_TRACE_DIR": tmp_path / "no",
    }
    done = processes.python(
        "-c", "import nvtx; nvtx.mark('a'); nvtx.mark('b'); print(1)", **variables
    )
    assert (done.stdout, done.stderr.count("TORCH_NVTX_TRACE_DIR")) == ("1\n", 1)


def test_nvtx_disable_turns_everything_off(recorder):
    trace = recorder.run_text(
        """
        import torch, torch_nvtx
        model = torch_nvtx.NvtxModule(torch.nn.Linear(1, 1))
        with torch_nvtx.emit_nvtx(), torch_nvtx.range("block"):
            for batch in torch_nvtx.steps(torch.ones(2, 1)):
                model(batch).backward()
        print(torch_nvtx.is_profiling())
        """,
        NVTX_DISABLE=1,
        CXX="no-such-compiler",
        TORCH_NVTX_CACHE=recorder.folder / "cache",
    )
    assert (trace.events, recorder.done.stdout, recorder.done.stderr) == ([], "False\n", "")


def test_both_profilers_get_the_same_details(profiler):
    trace = profiler.run_text(
        """
        import torch, torch_nvtx
        with torch_nvtx.range("层 🔥", domain="é", color="#102030", category=5, payload=-3):
            y = torch.ones(1, requires_grad=True).exp()
        y.backward()
        torch_nvtx.range_end(torch_nvtx.range_start("started", payload=0.5))
        """
    )
    forward = trace.ranges("é")[0]
    assert (forward.name, forward.details["color"], forward.details["category"]) == (
        "层 🔥",
        0xFF102030,
        5,
    )
    assert trace.one("Gradient", "层 🔥").payload == forward.payload
    assert (trace.marks("é")[-1].payload, trace.one("", "started").payload) == (-3, 0.5)


@pytest.mark.parametrize(
    ("flag", "domains"),
    [("include=Gradient", {"Gradient"}), ("exclude=torch_nvtx,Forward", {"Gradient", "mine"})],
)
def test_nsys_may_filter_domains(nsys, tmp_path, flag, domains):
    text = """
        import torch, torch_nvtx
        model = torch_nvtx.NvtxModule(torch.nn.Linear(1, 1))
        for batch in torch_nvtx.steps(torch.ones(2, 1)):
            with torch_nvtx.range("block", domain="mine"):
                model(batch).backward()
    """
    flags = "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-o", "out"
    command = sys.executable, processes.script(tmp_path, text)
    processes.run(nsys, "profile", *flags, f"--nvtx-domain-{flag}", *command, cwd=tmp_path)
    trace = recording.from_nsys(tmp_path / "out.sqlite")
    assert {event.domain for event in trace.events} == domains
    assert len(trace.ranges("Gradient", "Linear")) == 2
