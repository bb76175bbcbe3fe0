"""From a clean copy of the sources to a wheel, by way of the sdist, and into a new environment."""

import shutil
import site
import venv
import zipfile
from pathlib import Path

from support import ROOT, processes
from torch_nvtx._toolchain import build

SCRIPT = """
    import torch, torch_nvtx
    print(torch_nvtx.__file__)
    torch_nvtx.NvtxModule(torch.nn.Linear(1, 1), "installed")(torch.ones(1)).backward()
"""

# This test is about what is shipped. All others run the optimised build, which takes much longer.
UNOPTIMISED_COMPILER = '#!/bin/sh\nexec c++ "$@" -O0 -fno-lto\n'


def test_the_sdist_gives_a_wheel_that_works_outside_the_checkout(tmp_path):
    junk = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "dist", "profiles")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=junk)
    compiler = processes.script(tmp_path, UNOPTIMISED_COMPILER, "unoptimised-c++")
    compiler.chmod(0o755)
    processes.python("-m", "build", "--outdir", tmp_path / "dist", source, CXX=compiler)
    shutil.rmtree(source)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"torch_nvtx/py.typed", "torch_nvtx/_core.pyi"} <= set(archive.namelist())

    # The new environment borrows torch from this one, but not its editable torch_nvtx.
    venv.create(home := tmp_path / "my env")
    (packages,) = home.glob("lib/*/site-packages")
    processes.python("-m", "pip", "--python", home / "bin/python", "install", "--no-deps", wheel)
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    command = home / "bin/torch-nvtx"
    script = processes.script(tmp_path, SCRIPT)
    build.build()
    done = processes.run(
        command, "profile", "--recorder", "--", home / "bin/python", script, cwd=tmp_path
    )
    assert Path(done.stdout.splitlines()[0]).is_relative_to(packages)
    # The cache goes by the content of the sources, so the wheel holds them all, unchanged.
    assert "building the autograd extension" not in done.stderr
    assert "Backward" in done.stdout
    processes.run(command, "report", "profiles/run1", "-o", "report.html", cwd=tmp_path)
    assert "installed" in (tmp_path / "report.html").read_text(encoding="utf-8")
