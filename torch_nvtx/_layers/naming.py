"""Gives each module in a tree its path, leaving wrappers out."""

import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

from .._session.frames import variables_of

# (module, class, the attribute that holds the wrapped module). A class whose module has not been
# imported has no instances, so none of these is imported here.
_WRAPPERS = (
    ("torch.nn.parallel", "DataParallel", "module"),
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
    ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod"),
    (
        "torch.distributed.algorithms._checkpoint.checkpoint_wrapper",
        "ActivationWrapper",
        "_checkpoint_wrapped_module",
    ),
    ("torch.distributed.fsdp", "FullyShardedDataParallel", "_fsdp_wrapped_module"),
)

# fully_shard and replicate swap a module's class for one that mixes these in.
_MIXINS = (
    ("torch.distributed.fsdp", "FSDPModule"),
    ("torch.distributed._composable.replicate", "DDP"),
)


def _loaded(module: str, name: str) -> tuple[type, ...]:
    found = getattr(sys.modules.get(module), name, None)
    return (found,) if isinstance(found, type) else ()


def _wrapped_by(module: nn.Module) -> nn.Module | None:
    for home, name, attribute in _WRAPPERS:
        if isinstance(module, _loaded(home, name)):
            return module._modules.get(attribute)
    return None


def unwrapped(module: nn.Module) -> nn.Module:
    while (inner := _wrapped_by(module)) is not None:
        module = inner
    return module


def class_name(module: nn.Module) -> str:
    """The name of the class that the user wrote."""
    if isinstance(module, _loaded("torch.jit", "ScriptModule")):
        return str(getattr(module, "original_name", type(module).__name__))
    mixins = tuple(mixin for place in _MIXINS for mixin in _loaded(*place))
    classes = type_before_parametrizations(module).__mro__
    return next(kind for kind in classes if not issubclass(kind, mixins)).__name__


def walk(root: nn.Module) -> Iterator[tuple[nn.Module, tuple[str, ...] | None]]:
    """Yield each module once, with its first path from the root. A wrapper has no path."""
    seen: set[int] = set()
    waiting: list[tuple[nn.Module, tuple[str, ...]]] = [(root, ())]
    while waiting:
        module, path = waiting.pop()
        if id(module) in seen:
            continue
        seen.add(id(module))
        if (inner := _wrapped_by(module)) is not None:
            yield module, None
            waiting.append((inner, path))
            continue
        yield module, path
        # A ScriptModule's _modules is no dict and cannot be reversed.
        children = list(module._modules.items())
        waiting += [(child, (*path, key)) for key, child in reversed(children) if child is not None]


def owner_on_stack(module: nn.Module) -> nn.Module:
    """The outermost module that holds this one and whose method is running, else this one.

    `model.generate()` and `model.forward(x)` call layers with no call of the model itself.
    """
    owner, seen = module, {id(module)}
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_argcount > 0 and code.co_varnames[0] == "self":
            with variables_of(frame) as variables:
                caller: Any = variables.get("self")
            if issubclass(type(caller), nn.Module) and id(caller) not in seen:
                seen.add(id(caller))
                if "_modules" in vars(caller) and any(inner is owner for inner, _ in walk(caller)):
                    owner = caller
        frame = frame.f_back
    return owner


def is_compilers(module: nn.Module) -> bool:
    """Whether this is a graph that torch.compile made and is now calling, and no model."""
    inner = unwrapped(module)
    if not (
        isinstance(inner, torch.fx.GraphModule) or type(inner).__module__.startswith("torch._")
    ):
        return False
    callers = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    return any(name.startswith(("torch._dynamo.", "torch._functorch._aot")) for name in callers)
