"""What `instrument` adds to the tiny layers under nsys, over several processes.

The cost differs by several points from one process to the next, so one alone can mislead.
"""

import json
import statistics

import torch
from harness import added, is_child, rounds, run_child_under_nsys
from layers import MODELS, our_variants

PROCESSES = 9
ROUNDS = 120


def measure() -> None:
    torch.set_num_threads(1)
    make, _, warm_ups = MODELS["dispatch"]
    model, loss = make()
    variants = our_variants(model, lambda: loss(model).backward())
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
