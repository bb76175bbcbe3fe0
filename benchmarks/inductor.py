"""What the ranges add to a compiled training step under nsys.

python benchmarks/inductor.py
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from runpy import run_path

import torch
import torchvision
from harness import Variant, added, rounds, run_script
from torch import nn

import torch_nvtx
from torch_nvtx._compiler.state import compiler


def compile_step(forward: Callable[[], torch.Tensor]) -> Callable[[], None]:
    compiled = torch.compile(forward, fullgraph=True)
    compiled().backward()
    return lambda: compiled().backward()


def compare(name: str, model: nn.Module, x: torch.Tensor) -> None:
    # Two functions, so that Dynamo compiles twice. The first gets none of torch_nvtx's changes.
    dynamo = sys.modules["torch._dynamo.output_graph"].OutputGraph
    ours = dynamo.call_user_compiler
    dynamo.call_user_compiler = ours.__wrapped__
    plain = compile_step(lambda: model(x).square().mean())
    dynamo.call_user_compiler = ours
    annotated = compile_step(lambda: model(x).square().mean())
    if compiler.is_broken:
        sys.exit("this torch gets no layer ranges in compiled code")
    variants = {
        "plain": Variant(plain),
        "ours": Variant(annotated, partial(torch_nvtx.instrument, model)),
    }
    seconds = rounds(variants, 100)
    step = 1e3 * statistics.median(seconds["plain"])
    print(f"  {name}: {added(seconds['ours'], seconds['plain']):+.1%} on a step of {step:.0f} ms")


def measure() -> None:
    torch.set_num_threads(1)
    gpt = run_path(str(Path(__file__).parents[1] / "examples/compiled.py"))["GPT"]
    compare("small GPT", gpt(), torch.randint(256, (4, 64)))
    compare("ResNet-18", torchvision.models.resnet18(), torch.randn(2, 3, 64, 64))


if __name__ == "__main__":
    run_script(measure, also_unprofiled=False)
