"""What `instrument` adds to the tiny layers under nsys, over several processes.

The cost differs by several points from one process to the next, so one alone can mislead.
"""

import json
import statistics
from functools import partial

import torch
from harness import Variant, added, is_child, load_floor, rounds, run_child_under_nsys, unobserved
from layers import MODELS, count_ranges, without_nvtx_calls

import torch_nvtx

PROCESSES = 9
ROUNDS = 120


def measure() -> None:
    torch.set_num_threads(1)
    make, _, warm_ups = MODELS["dispatch"]
    model, loss = make()
    push_and_pop, ranges = load_floor(), count_ranges(model)

    def step() -> None:
        loss(model).backward()

    variants = {
        "plain": Variant(step, unobserved),
        "floor": Variant(lambda: (step(), push_and_pop(ranges)), unobserved),
        "torch_nvtx.instrument": Variant(step, partial(torch_nvtx.instrument, model)),
        "the same without its NVTX calls": Variant(step, partial(without_nvtx_calls, model)),
    }
    seconds = rounds(variants, ROUNDS, warm_ups)
    plain = seconds.pop("plain")
    shares = {name: added(times, plain) for name, times in seconds.items()}
    print("  ", json.dumps({"seconds": statistics.median(plain), "shares": shares}))


def compare_processes() -> None:
    results = [json.loads(*run_child_under_nsys()) for _ in range(PROCESSES)]
    seconds = statistics.median(result["seconds"] for result in results)
    print(f"A plain step takes {1e3 * seconds:.1f} ms")
    for name in results[0]["shares"]:
        shares = [result["shares"][name] for result in results]
        spread = f"from {min(shares):.1%} to {max(shares):.1%}"
        print(f"  {name:34}{statistics.median(shares):+7.1%}, {spread}")


if __name__ == "__main__":
    if is_child():
        measure()
    else:
        compare_processes()
