"""These run on the machine's GPU if it has one, and else on the simulation."""

import pytest
import torch

from support import processes
from support.simulated_gpu import build, export
from torch_nvtx import report

IS_REAL = torch.cuda.is_available()


class Gpu:
    is_real = IS_REAL

    def __init__(self, launcher, folder):
        self._launcher, self.folder = launcher, folder
        self.export, self.done = folder / "out.sqlite", None

    def profile(self, *command, options=("--skip", 3, "--steps", 3), nsys=(), devices=1):
        """Run Python under `torch-nvtx profile`, and read the result."""
        if IS_REAL and torch.cuda.device_count() < devices:
            pytest.skip(f"it needs {devices} GPUs")
        flags = ["--export=sqlite", *nsys, *([] if IS_REAL else ["--trace=nvtx"])]
        words = *options, *(f"--nsys={flag}" for flag in flags), "-o", "out", "--", *self._launcher
        self.done = processes.cli(
            "profile", *words, "python", *command, cwd=self.folder, SIMULATED_GPUS=devices
        )
        assert "torch_nvtx: " not in self.done.stderr
        if not IS_REAL:
            export.add_gpu_tables(self.export, "--cuda-graph-trace=node" in nsys)
        return report.read(self.export)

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
def gpu(nsys, launcher, tmp_path):
    return Gpu(launcher, tmp_path)
