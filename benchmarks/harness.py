"""Times variants side by side, in shuffled rounds, because only ratios survive a noisy machine."""

import ctypes
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from runpy import run_path

import torch

from torch_nvtx._toolchain import build
from torch_nvtx._toolchain.nsys import HOW_TO_INSTALL_NSYS, find_nsys

_IS_CHILD = "TORCH_NVTX_BENCHMARK"


@dataclass
class Variant:
    run: Callable[[], object]
    scope: Callable[[], AbstractContextManager[object]] = nullcontext


def rounds(
    variants: Mapping[str, Variant], count: int, warm_ups: int = 1
) -> dict[str, list[float]]:
    """Seconds per run, for each round. Untimed runs come first, to warm the caches."""
    seconds: dict[str, list[float]] = {name: [] for name in variants}
    shuffler = random.Random(0)
    for _ in range(count):
        for name in shuffler.sample([*variants], len(variants)):
            variant = variants[name]
            with variant.scope():
                for _ in range(warm_ups):
                    variant.run()
                began = time.perf_counter()
                variant.run()
                seconds[name].append(time.perf_counter() - began)
    return seconds


def added(times: list[float], base: list[float]) -> float:
    """The median share that a variant adds, within a round."""
    return statistics.median(time / other - 1 for time, other in zip(times, base, strict=True))


@contextmanager
def unobserved(scope: Callable[[], AbstractContextManager[object]] = nullcontext) -> Iterator[None]:
    """With torch's observers off, torch_nvtx leaves a peer's backward pass alone."""
    torch._C._autograd._enable_record_function(False)
    with scope():
        yield
    torch._C._autograd._enable_record_function(True)


def pytorchs_emit_nvtx() -> AbstractContextManager[object]:
    torch.cuda.synchronize = lambda: None  # lets it run with no GPU
    return torch.autograd.profiler.emit_nvtx()


def load_floor() -> Callable[[int], None]:
    headers = run_path(str(build.source_folder() / "find_nvtx.py"))["find"]()
    source = Path(__file__).with_name("floor.cpp")
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        flags = ["-O2", "-shared", "-fPIC", f"-I{headers}"]
        subprocess.run([*build.compiler(), *flags, source, "-o", library.name], check=True)
        return ctypes.PyDLL(library.name).push_and_pop


def is_child() -> bool:
    return _IS_CHILD in os.environ


def run_script(measure: Callable[..., None], also_unprofiled: bool = True) -> None:
    """Run the calling script again under nsys and with no profiler, and there call `measure`."""
    if is_child():
        measure(*sys.argv[1:])
        return
    print("Under nsys", *run_child_under_nsys(), sep="\n", flush=True)
    if also_unprofiled:
        print("With no profiler", *_run_child(), sep="\n", flush=True)


def run_child_under_nsys() -> list[str]:
    nsys = find_nsys() or sys.exit(HOW_TO_INSTALL_NSYS)
    with tempfile.TemporaryDirectory() as folder:
        flags = "--trace=nvtx", "--sample=none", "--cpuctxsw=none", f"--output={folder}/run"
        return _run_child(nsys, "profile", *flags)


def _run_child(*prefix: str) -> list[str]:
    """Its results are the indented lines, among nsys's own."""
    command, environment = [*prefix, sys.executable, *sys.argv], {**os.environ, _IS_CHILD: "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return [line for line in done.stdout.splitlines() if line.startswith("  ")]
