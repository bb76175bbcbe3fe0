"""Runs clang-tidy on the given C++ files, with the flags that they are built with."""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from runpy import run_path

import pybind11

from torch_nvtx._toolchain import build


def group_of(path: Path) -> str:
    if any(word in str(path) for word in ("autograd", "standalone", "examples")):
        return "torch_bound"
    if path.parts[0] != "csrc":
        return f"{path.parent.name}-{path.stem}"
    return path.parent.name + "-report" * path.name.startswith("report_")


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
        # Headers take most of the time, so sources that are built together share one parse.
        groups = defaultdict(list)
        for path in sources:
            groups[group_of(path)].append(path)
        include = '#define main main_{}\n#include "{}"  // NOLINT\n#undef main\n'
        jobs = [Path(folder, f"{name}.cpp") for name in groups]
        for unit, paths in zip(jobs, groups.values(), strict=True):
            unit.write_text("".join(include.format(*each) for each in enumerate(paths)))
        return 0 if all(list(pool.map(lambda path: tidy(path, flags), jobs))) else 1


if __name__ == "__main__":
    sys.exit(main())
