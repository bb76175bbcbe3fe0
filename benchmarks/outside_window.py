"""What tiny layers pay outside a window of `torch-nvtx profile`, and inside `profile()`."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext

import torch
from harness import Variant, added, rounds
from models import dispatch_bound

import torch_nvtx
from torch_nvtx._session.session import session


def make_step(is_compiled: bool = False) -> Callable[[], None]:
    torch.set_num_threads(1)
    model, loss = dispatch_bound()
    optimizer = torch.optim.SGD(model[0].parameters(), 0.0)
    model = torch.compile(model) if is_compiled else model

    def step() -> None:
        loss(model).backward()
        optimizer.step()

    return step


def median_time(step: Callable[[], None]) -> float:
    times = []
    for _ in range(10):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def under_the_command(mode: str) -> None:
    """Stopping the session undoes every patch, which gives the plain step in the same process."""
    step, sink, ratios = make_step(mode == "compiled"), session.sink, []
    step()
    for _ in range(250 if mode == "compiled" else 80):
        median_time(step)  # for the detector to learn the loop
        paused = median_time(step)
        session.stop()
        step()  # with no session, the model is compiled once more, as plain code
        plain = median_time(step)
        session.start(sink)
        ratios.append((paused / plain - 1, plain))
    share, plain = map(statistics.median, zip(*ratios, strict=True))
    print(f"  {mode:<9} {share:+.1%} of {1000 * plain:.1f} ms")


def outside_the_window() -> None:
    for backend, mode in (("nsys", "eager"), ("torch", "eager"), ("torch", "compiled")):
        with tempfile.TemporaryDirectory() as folder:
            flags = "--backend", backend, "--on-demand", "-o", f"{folder}/run"
            command = sys.executable, "-m", "torch_nvtx", "profile", *flags, "--", sys.executable
            done = subprocess.run([*command, __file__, mode], capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        (result,) = (line for line in done.stdout.splitlines() if line.startswith("  "))
        print(f"Outside a window, {backend:<6}{result}", flush=True)


def inside_a_block() -> None:
    step = make_step()
    scopes = {
        "plain": nullcontext,
        "torch_nvtx.profile()": torch_nvtx.profile,
        "torch.profiler, with_stack": lambda: torch.profiler.profile(with_stack=True),
    }
    variants = {name: Variant(lambda: median_time(step), scope) for name, scope in scopes.items()}
    times = rounds(variants, 60)
    for name in list(scopes)[1:]:
        print(f"Inside {name:<27} {added(times[name], times['plain']):+.0%}")


if __name__ == "__main__":
    if sys.argv[1:]:
        under_the_command(sys.argv[1])
    else:
        outside_the_window()
        inside_a_block()
