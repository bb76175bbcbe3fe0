"""Finds the model of a module that is called without having been annotated."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from .._session.frames import running_methods
from . import modules
from .filters import LayerFilter

IsKnown = Callable[[nn.Module], bool]


@dataclass(eq=False)
class Adoption:
    """A request to annotate every module that is called."""

    filter: LayerFilter
    record_shapes: bool


def _holds(holder: nn.Module, wanted: nn.Module, is_known: IsKnown) -> bool:
    seen, waiting = {id(holder)}, [holder]
    while waiting:
        for _, child in modules.children(waiting.pop()):
            if child is wanted:
                return True
            if id(child) not in seen and not is_known(child):
                seen.add(id(child))
                waiting.append(child)
    return False


def holder_near(caller: nn.Module, module: nn.Module) -> tuple[nn.Module, str | int] | None:
    """Where the caller holds the module: as its child, or in one of its lists or dictionaries.

    Quantization and `insert` put a layer there with no hook to tell us.
    """
    if (key := modules.key_of(caller, module)) is not None:
        return caller, key
    for _, child in modules.children(caller):
        is_container = issubclass(type(child), nn.ModuleList | nn.ModuleDict | nn.Sequential)
        if is_container and (key := modules.key_of(child, module)) is not None:
            return child, key
    return None


def owner_on_stack(module: nn.Module, is_known: IsKnown) -> tuple[nn.Module, nn.Module | None]:
    """The outermost module that holds this unknown one and whose method is running, else this one.

    `model.generate()` and `model.forward(x)` call layers with no call of the model itself.

    The search ends at a known caller, which is returned too. Searching through that would cost a
    pass over the whole model for each module that a layer makes inside `forward`.
    """
    owner, seen = module, {id(module)}
    for _, caller in running_methods():
        if modules.is_module(caller) and id(caller) not in seen:
            seen.add(id(caller))
            if is_known(caller):
                return owner, caller
            if _holds(caller, owner, is_known):
                owner = caller
    return owner, None


def is_compiler_graph(module: nn.Module) -> bool:
    """Whether this is a graph that torch.compile made and is now calling, and no model."""
    kind = type(modules.unwrapped(module))
    if not (issubclass(kind, torch.fx.GraphModule) or kind.__module__.startswith("torch._")):
        return False
    callers = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return any(name.startswith(("torch._dynamo.", "torch._functorch._aot")) for name in callers)
