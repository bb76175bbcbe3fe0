"""What per-layer annotation adds to a training step, beside what people use today.

python benchmarks/layers.py [dispatch|resnet18|gpt2 ...]
"""

import copy
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import nvtx
import torch
from harness import Variant, added, load_floor, pytorchs_emit_nvtx, rounds, run_script, unobserved
from models import dispatch_bound, gpt2, resnet18
from torch import nn

import torch_nvtx
from torch_nvtx import _core
from torch_nvtx._session.session import session

Scope = Callable[[], AbstractContextManager[Any]]

# Each with its numbers of rounds and of warm-up steps. After `instrument` has named the layers, the
# tiny ones take four steps to reach the time that they then keep.
MODELS = {
    "dispatch": (dispatch_bound, 400, 4),
    "resnet18": (resnet18, 40, 1),
    "gpt2": (gpt2, 60, 1),
}


def add_hooks(
    model: nn.Module, push: Callable[[str], Any], pop: Callable[[], Any], backward: bool = False
) -> Scope:
    def before(name: str, *_: object) -> None:
        push(name)

    def after(*_: object) -> None:
        pop()

    for name, layer in model.named_modules(prefix="model"):
        layer.register_forward_pre_hook(partial(before, name))
        layer.register_forward_hook(after)
        if backward:
            layer.register_full_backward_pre_hook(partial(before, name))
            layer.register_full_backward_hook(after)
    return nullcontext


def add_node_hooks(model: nn.Module) -> Scope:
    names = ["outside"]

    def push(name: str) -> None:
        names.append(name)
        nvtx.push_range(name)

    def pop() -> None:
        names.pop()
        nvtx.pop_range()

    def hook_node(node: Any) -> None:
        node.register_prehook(lambda _, name=names[-1]: nvtx.push_range(name))
        node.register_hook(lambda *_: nvtx.pop_range())

    add_hooks(model, push, pop)
    return partial(torch.autograd.graph.node_creation_hook, hook_node)


@contextmanager
def without_nvtx_calls(model: nn.Module) -> Iterator[None]:
    """All of our work, for a sink that is not listening."""
    with torch_nvtx.instrument(model):
        _core.set_sink(session.sink and _core.profiler_sink())
        yield
        _core.set_sink(session.sink)


@contextmanager
def with_node_events(model: nn.Module) -> Iterator[None]:
    """As where the engine cannot be watched."""
    surround = session.autograd.surround_whole_nodes if session.autograd else bool
    with torch_nvtx.instrument(model):
        surround(True)
        yield
        surround(False)


def our_variants(model: nn.Module, step: Callable[[], None]) -> dict[str, Variant]:
    """A plain step, and `instrument` beside the two parts of its cost."""
    push_and_pop = load_floor()
    ranges = 2 * sum(not isinstance(layer, nn.ModuleList) for layer in model.modules())
    return {
        "plain": Variant(step, unobserved),
        "floor": Variant(lambda: (step(), push_and_pop(ranges)), unobserved),
        "torch_nvtx.instrument": Variant(step, partial(torch_nvtx.instrument, model)),
        "the same without its NVTX calls": Variant(step, partial(without_nvtx_calls, model)),
    }


def compare(name: str) -> None:
    make, count, warm_ups = MODELS[name]
    model, loss = make()

    def step(model: nn.Module = model) -> None:
        loss(model).backward()

    def peer(hook: Callable[[nn.Module], Scope]) -> Variant:
        hooked = copy.deepcopy(model)
        return Variant(partial(step, hooked), partial(unobserved, hook(hooked)))

    with_nvtx = partial(add_hooks, push=nvtx.push_range, pop=nvtx.pop_range)
    variants = {
        "the noise: plain again": Variant(step, unobserved),
        "observed": Variant(step),
        **our_variants(model, step),
        "the same with the engine's events": Variant(step, partial(with_node_events, model)),
        "forward hooks, nvtx": peer(with_nvtx),
        "full backward hooks": peer(partial(with_nvtx, backward=True)),
        "torch_nvtx.emit_nvtx(modules=False)": Variant(
            step, partial(torch_nvtx.emit_nvtx, modules=False)
        ),
    }
    if hasattr(torch.autograd.graph, "node_creation_hook"):
        variants["node_creation_hook"] = peer(add_node_hooks)
    if torch.version.cuda is not None:
        with_cuda = partial(
            add_hooks, push=torch.cuda.nvtx.range_push, pop=torch.cuda.nvtx.range_pop
        )
        variants["forward hooks, torch.cuda.nvtx"] = peer(with_cuda)
        variants["PyTorch's emit_nvtx"] = Variant(step, pytorchs_emit_nvtx)
    try:
        variants["full backward hooks"].run()
    except RuntimeError:
        del variants["full backward hooks"]
        print(f"  {name}: full backward hooks raise")

    seconds = rounds(variants, count, warm_ups)
    plain, observed = seconds.pop("plain"), seconds.pop("observed")
    print(f"  {name}: a plain step takes {1e3 * statistics.median(plain):.1f} ms")
    for variant, times in seconds.items():
        # That one needs observers on, so it is not charged for our watch on its nodes.
        base = observed if variant == "PyTorch's emit_nvtx" else plain
        print(f"    {variant:38}{added(times, base):+8.1%}")


def measure(*chosen: str) -> None:
    torch.set_num_threads(1)
    for name in chosen or MODELS:
        compare(name)


if __name__ == "__main__":
    run_script(measure)
