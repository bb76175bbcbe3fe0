"""Nsight Compute on one layer. Without a GPU, only its filter and the launch can be checked."""

import csv
import io
import re
import shutil
import sys
from argparse import Namespace
from pathlib import Path

import pytest
import torch

from support import processes, recording
from torch_nvtx.cli._ncu import _launch, range_filter
from torch_nvtx.record._backends import recorder_library

JOB = """
    import torch
    from support.patient_exit import wait_for_autograd_at_exit
    wait_for_autograd_at_exit()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    for _ in range(9):
        model(torch.ones(64, 64, device=device)).sum().backward(), optimizer.step()
"""


def test_a_name_is_escaped():
    assert range_filter("net.a/b[0],c@d*+", "backward") == r"Gradient@net.a\/b\[0\]\,c\@d\*\+/"


def test_nsight_compute_takes_the_filter(nsys):
    folder = Path(nsys).resolve().parents[2]  # where nsys comes inside Nsight Compute
    sample = next(folder.glob("extras/samples/*/*.ncu-rep"), None) or pytest.skip("no ncu samples")

    def is_taken(text):
        words = folder / "ncu", "--import", sample, "--nvtx-include", text
        return "Invalid configuration" not in processes.run(*words, code=None).stdout

    assert is_taken(range_filter("a@b@c[[/,,", "forward"))
    assert not is_taken("Forward@a@b@c[[/,,/")


@pytest.mark.parametrize(("name", "is_selected"), [("gemm", True), ("ncclDevKernel_Reduce", False)])
def test_no_collective_is_selected(monkeypatch, name, is_selected):
    monkeypatch.setenv("TORCH_NVTX_NCU", "true")
    words = _launch(Namespace(layer="a", phase="forward", ncu=[], command=["true"]), Path()).command
    assert words[words.index("--nvtx-exclude") + 1] == "torch_nvtx@communication/"
    pattern = words[words.index("--kernel-name") + 1].removeprefix("regex:")
    assert bool(re.search(pattern, name)) == is_selected


def test_the_layer_has_its_range_in_one_warm_step(tmp_path):
    stand_in = f"""#!/bin/sh
        printf '%s\\n' "$@" > arguments
        while [ "$1" != --export ]; do shift; done
        touch "$2"; shift 2
        NVTX_INJECTION64_PATH={recorder_library()} exec "$@"
    """
    (ncu := processes.script(tmp_path, stand_in, "ncu")).chmod(0o755)
    words = "Sequential.1", "--phase", "backward", "--", "python", processes.script(tmp_path, JOB)
    done = processes.cli("ncu", *words, cwd=tmp_path, TORCH_NVTX_NCU=ncu)
    assert "profiles/Sequential.1-backward.ncu-rep" in done.stderr
    assert "--nvtx-include\nGradient@Sequential.1/\n" in (tmp_path / "arguments").read_text()
    trace = recording.from_recorder(tmp_path)
    assert trace.one("torch_nvtx", "capture").start < trace.one("Gradient", "Sequential.1").start


if torch.cuda.is_available():

    def test_only_the_layers_kernels_are_profiled(tmp_path):
        ncu = shutil.which("ncu") or pytest.skip("Nsight Compute is not installed")
        command = sys.executable, processes.script(tmp_path, JOB)
        words = "Sequential.1", "--phase", "backward", "-o", "out", "--", *command
        done = processes.cli("ncu", *words, cwd=tmp_path, code=None)
        if "ERR_NVGPUCTRPERM" in done.stdout:
            pytest.skip("this user may not read the GPU's counters")
        flags = "--import", Path(tmp_path, "out.ncu-rep"), "--page", "raw", "--csv"
        _units, *rows = csv.DictReader(io.StringIO(processes.run(ncu, *flags).stdout))
        assert ["tanh_backward" in row["Kernel Name"] for row in rows] == [True]
