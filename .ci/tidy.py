"""Runs clang-tidy on the given C++ files, with the flags that they are built with."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from runpy import run_path

import pybind11

from torch_nvtx._toolchain import build


def uses_torch(path: Path) -> bool:
    return any(word in str(path) for word in ("autograd", "standalone", "examples", "stress"))


def tidy(path: Path, flags: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", "--config-file=.clang-tidy", str(path), "--", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout, done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    sources = [Path(name) for name in sys.argv[1:] if name.endswith(".cpp")]
    nvtx = run_path("csrc/find_nvtx.py")["find"]()
    system = [*build.header_folders(), pybind11.get_include(), nvtx]
    system.append(run_path("csrc/find_yyjson.py")["find"]())
    system.append(build.installed_torch()[0].with_name("triton") / "backends/nvidia/include")
    flags = [
        "-std=c++20",
        "-Wall",
        "-Wextra",
        "-I.",
        "-Icsrc",
        "-Icsrc/include",
        *(f"-isystem{path}" for path in system),
    ]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        # Parsing torch's headers takes most of the time, so those sources share one parse.
        unit = Path(folder, "torch_bound.cpp")
        include = '#define main main_{}\n#include "{}"  // NOLINT\n#undef main\n'
        unit.write_text(
            "".join(include.format(*each) for each in enumerate(filter(uses_torch, sources)))
        )
        jobs = [unit, *(path for path in sources if not uses_torch(path))]
        return 0 if all(list(pool.map(lambda path: tidy(path, flags), jobs))) else 1


if __name__ == "__main__":
    sys.exit(main())
