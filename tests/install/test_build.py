"""The build of the torch-bound part. A script that copies the real library plays the compiler."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import processes
from torch_nvtx._toolchain import build

BUILD = "from torch_nvtx._toolchain import build; print(build.build().stat().st_size)"


@pytest.fixture
def cold(tmp_path):
    """Variables for an empty cache and a slow compiler that logs its calls."""
    compiler = tmp_path / "slow c++"
    compiler.write_text(
        f'#!/bin/sh\necho call >> "{tmp_path}/calls"\nsleep "${{PAUSE:-1}}"\n'
        f'for last; do :; done\ncp "{build.build()}" "$last"\n'
    )
    compiler.chmod(0o755)
    return {"CXX": f"'{compiler}'", "TORCH_NVTX_CACHE": tmp_path / "my cache"}


def test_eight_cold_ranks_share_one_build(cold, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        ranks = list(pool.map(lambda _: processes.python("-c", BUILD, **cold), range(8)))
    assert {int(rank.stdout) for rank in ranks} == {build.build().stat().st_size}
    assert any("building" in rank.stderr for rank in ranks)
    assert (tmp_path / "calls").read_text().count("call") == len(build._UNITS) + 1
    assert processes.python("-c", BUILD, **cold).stderr == ""


def test_a_killed_build_blocks_nobody(cold, tmp_path):
    variables = processes.environment(**cold, PAUSE=600)
    with subprocess.Popen(
        [sys.executable, "-c", BUILD], env=variables, start_new_session=True
    ) as first:
        try:
            while not (tmp_path / "calls").exists():
                assert first.poll() is None
                time.sleep(0.02)
            first.kill()  # its compilers live on
            library = processes.cli("build", **cold, PAUSE=0, timeout=120).stdout.strip()
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    assert library.startswith(str(cold["TORCH_NVTX_CACHE"]))
    assert not list(cold["TORCH_NVTX_CACHE"].glob("*/building-*"))


def test_another_torch_gets_another_library(tmp_path):
    (torch := tmp_path / "torch/lib").mkdir(parents=True)
    (torch.parent / "__init__.py").touch()
    paths = set()
    for version, library in [("2.10.0", "a"), ("2.11.0", "a"), ("2.11.0", "rebuilt")]:
        (torch.parent / "version.py").write_text(f"__version__ = {version!r}")
        (torch / "libtorch_cpu.so").write_text(library)
        code = "from torch_nvtx._toolchain import build; print(build.library_path())"
        paths.add(processes.python("-c", code, PYTHONPATH=tmp_path).stdout)
    assert len(paths) == 3


def test_with_no_compiler_annotation_warns_once_and_gives_forward_ranges(recorder):
    trace = recorder.run_text(
        """
        import torch, torch_nvtx
        model = torch_nvtx.NvtxModule(torch.nn.Linear(1, 1))
        with torch_nvtx.emit_nvtx(record_shapes=True), torch_nvtx.range("block"):
            x, context = torch_nvtx.start(torch.ones(1), "region")
            torch_nvtx.end(model(x), context).backward()
        """,
        CXX="no-such-compiler",
        TORCH_NVTX_CACHE=recorder.folder / "cache",
    )
    assert [event.name for event in trace.events] == ["block", "region", "Linear"]
    assert recorder.done.stderr.count("apt install g++") == 1


@pytest.mark.parametrize("command", [["build"], ["profile", "--", "python", "-c", "print('ran')"]])
@pytest.mark.parametrize(
    ("compiler", "cause"), [("no-such-compiler", "not found"), ("false", "failed")]
)
def test_commands_fail_when_the_build_does(tmp_path, command, compiler, cause):
    done = processes.cli(*command, cwd=tmp_path, code=2, CXX=compiler, TORCH_NVTX_CACHE=tmp_path)
    assert (done.stdout, cause in done.stderr) == ("", True)
