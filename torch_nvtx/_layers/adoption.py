"""Finds the model of a module that is called without having been annotated."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from .._session.frames import variables_of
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


def owner_on_stack(module: nn.Module, is_known: IsKnown) -> nn.Module:
    """The outermost module that holds this unknown one and whose method is running, else this one.

    `model.generate()` and `model.forward(x)` call layers with no call of the model itself.

    All that a known module holds is known too, so the search ends at one. Searching it anyway would
    cost a pass over the whole model for each module that a layer makes inside `forward`.
    """
    owner, seen = module, {id(module)}
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_argcount == 0 or code.co_varnames[0] != "self":
            continue
        with variables_of(frame) as variables:
            caller = variables.get("self")
        if modules.is_module(caller) and id(caller) not in seen:
            seen.add(id(caller))
            if is_known(caller):
                break
            if _holds(caller, owner, is_known):
                owner = caller
    return owner


def is_compiler_graph(module: nn.Module) -> bool:
    """Whether this is a graph that torch.compile made and is now calling, and no model."""
    kind = type(modules.unwrapped(module))
    if not (issubclass(kind, torch.fx.GraphModule) or kind.__module__.startswith("torch._")):
        return False
    callers = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return any(name.startswith(("torch._dynamo.", "torch._functorch._aot")) for name in callers)
