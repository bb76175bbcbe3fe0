"""What counting FLOPs and memory adds to a step of GPT-2, beside torch's own tools for it."""

from contextlib import nullcontext

import torch
from harness import Variant, added, rounds
from models import gpt2
from torch.distributed._tools import MemTracker
from torch.utils.flop_counter import FlopCounterMode

import torch_nvtx


def main() -> None:
    torch.set_num_threads(1)
    model, loss = gpt2()
    tracker = MemTracker()

    def step() -> None:
        loss(model).backward()
        model.zero_grad()
        tracker.reset_mod_stats()  # without which it refuses a second step

    scopes = {
        "plain": nullcontext,
        "profile()": torch_nvtx.profile,
        "profile(flops=True)": lambda: torch_nvtx.profile(flops=True),
        "FlopCounterMode": lambda: FlopCounterMode(display=False),
        "profile(memory=True)": lambda: torch_nvtx.profile(memory=True),
        "MemTracker": lambda: tracker,
    }
    times = rounds({name: Variant(step, scope) for name, scope in scopes.items()}, 30)
    for name in list(scopes)[1:]:
        print(f"{name:<22} {added(times[name], times['plain']):+.0%}")


if __name__ == "__main__":
    main()
