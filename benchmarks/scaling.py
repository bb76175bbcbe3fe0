"""What a layer's ranges cost under nsys as the model grows.

python benchmarks/scaling.py
"""

import statistics
from functools import partial

import torch
from harness import Variant, added, rounds, run_script, unobserved
from models import Workload, dispatch_bound

import torch_nvtx

# Layers, and steps in one timed run.
SIZES = {100: 20, 1000: 2, 10_000: 1}


def train(workload: Workload, steps: int) -> None:
    model, loss = workload
    for _ in range(steps):
        loss(model).backward()


def measure() -> None:
    torch.set_num_threads(1)
    variants = {}
    for layers, steps in SIZES.items():
        workload = dispatch_bound(layers)
        run = partial(train, workload, steps)
        variants[f"plain {layers}"] = Variant(run, unobserved)
        variants[f"annotated {layers}"] = Variant(run, partial(torch_nvtx.instrument, workload[0]))
    seconds = rounds(variants, 40)
    for layers, steps in SIZES.items():
        plain = seconds[f"plain {layers}"]
        each = 1e6 * statistics.median(plain) / layers / steps
        share = added(seconds[f"annotated {layers}"], plain)
        print(f"  {layers:>6,} layers: {each * share:5.2f} µs on top of {each:.1f}, {share:+.1%}")


if __name__ == "__main__":
    run_script(measure, also_unprofiled=False)
