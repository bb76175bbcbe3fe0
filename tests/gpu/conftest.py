"""These run on the machine's GPU if it has one, and else on the simulation."""

import sys

import pytest
import torch

from support import processes
from support.simulated_gpu import build, export
from torch_nvtx import report
from torch_nvtx._toolchain.nsys import why_it_writes_no_report

IS_REAL = torch.cuda.is_available()


class Gpu:
    is_real = IS_REAL

    def __init__(self, backend, launcher, folder):
        self.backend, self._launcher, self.folder = backend, launcher, folder
        self.export, self.done = folder / "out.sqlite", None

    def profile(self, *command, options=("--skip", 3, "--steps", 3), nsys=(), devices=1):
        """Run Python under `torch-nvtx profile`, and read the result."""
        if IS_REAL and torch.cuda.device_count() < devices:
            pytest.skip(f"it needs {devices} GPUs")
        words, variables = [*options, f"--backend={self.backend}"], {"SIMULATED_GPUS": devices}
        if self.backend == "nsys":
            flags = ["--export=sqlite", *nsys, *([] if IS_REAL else ["--trace=nvtx"])]
            words += [f"--nsys={flag}" for flag in flags]
        words += ["-o", "out", "--", *self._launcher, sys.executable, *command]
        self.done = processes.cli("profile", *words, cwd=self.folder, **variables)
        assert "torch_nvtx: " not in self.done.stderr
        if self.backend == "nsys":
            if not IS_REAL:
                export.add_gpu_tables(self.export, "--cuda-graph-trace=node" in nsys)
            return report.read(self.export)
        return report.read(self.folder / "out")

    def profile_text(self, text, *arguments, **options):
        return self.profile(processes.script(self.folder, text), *arguments, **options)


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    if IS_REAL:
        return []
    if not build.is_possible():
        pytest.skip("there is no GPU, and the simulation needs a CUDA 13 build of torch")
    return build.launcher(tmp_path_factory.mktemp("simulated-gpu"))


@pytest.fixture
def gpu_with_nsys(nsys, launcher, tmp_path):
    if fault := why_it_writes_no_report(nsys):
        pytest.skip(f"nsys cannot be used: {fault}")
    return Gpu("nsys", launcher, tmp_path)


@pytest.fixture(params=["nsys", "torch"])
def gpu(request, launcher, tmp_path):
    if request.param == "nsys":
        return request.getfixturevalue("gpu_with_nsys")
    return Gpu("torch", launcher, tmp_path)
