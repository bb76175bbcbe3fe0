"""Reads a module without running any of the user's code.

A module may override `__getattr__`, `__eq__`, `__hash__`, `__bool__`, `parameters` and anything
else. Even `isinstance` and `vars` call such overrides, so the layers' code asks here instead.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import torch
from torch import nn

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

attributes: Callable[[nn.Module], dict[str, Any]] = vars(nn.Module)["__dict__"].__get__


def _derives_from(kind: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and issubclass(kind, base)


def is_module(value: object) -> TypeGuard[nn.Module]:
    return issubclass(type(value), nn.Module)


def _table(module: nn.Module, name: str) -> dict[Any, Any]:
    """One of nn.Module's own dictionaries, or an empty one. Use only dict's methods on it."""
    table = attributes(module).get(name)
    if type(table) is dict:
        return table
    if _derives_from(type(table), "torch.jit._script", "OrderedModuleDict"):
        table = vars(table)["_python_modules"]
    elif _derives_from(type(table), "torch.jit._script", "OrderedDictWrapper"):
        table = dict(vars(table)["_c"].items())
    return table if issubclass(type(table), dict) else {}  # type: ignore[return-value]


def is_initialised(module: nn.Module) -> bool:
    """False while the module is being unpickled."""
    return "_modules" in attributes(module) or "_actual_script_module" in attributes(module)


def _scripted_or_itself(module: nn.Module) -> nn.Module:
    """A traced module, or a subclass of ScriptModule, keeps everything in another module."""
    found: nn.Module = attributes(module).get("_actual_script_module", module)
    return found


def child(module: nn.Module, key: str | int) -> nn.Module | None:
    found = dict.get(_table(_scripted_or_itself(module), "_modules"), key)
    return found if is_module(found) else None


def children(module: nn.Module) -> list[tuple[str | int, nn.Module]]:
    """Without the odd things that programs put into `_modules`, such as None or a function."""
    items = list(dict.items(_table(_scripted_or_itself(module), "_modules")))
    return [
        (key, value)
        for key, value in items
        if is_module(value) and (type(key) is int or issubclass(type(key), str))
    ]


def child_count(module: nn.Module) -> int:
    return dict.__len__(_table(_scripted_or_itself(module), "_modules"))


def key_of(holder: nn.Module, module: nn.Module) -> str | int | None:
    table = _table(holder, "_modules")
    # This runs for each module that is made inside `forward`, so the usual answer takes no loop.
    if id(module) not in map(id, dict.values(table)):
        return None
    return next((key for key, value in children(holder) if value is module), None)


def _with_all_below(module: nn.Module) -> Iterator[nn.Module]:
    seen, waiting = {id(module)}, [module]
    while waiting:
        yield (current := _scripted_or_itself(waiting.pop()))
        for _, below in children(current):
            if id(below) not in seen:
                seen.add(id(below))
                waiting.append(below)


def _tensors(tables: Iterator[dict[Any, Any]]) -> list[torch.Tensor]:
    values = (value for table in tables for value in list(dict.values(table)))
    return list({id(v): v for v in values if issubclass(type(v), torch.Tensor)}.values())


def parameters(module: nn.Module) -> list[torch.Tensor]:
    """Its own and those of all below it, each once."""
    return _tensors(_table(each, "_parameters") for each in _with_all_below(module))


def other_tensors(module: nn.Module) -> list[torch.Tensor]:
    """The same for buffers, and for tensors in plain attributes."""
    return _tensors(
        table
        for each in _with_all_below(module)
        for table in (_table(each, "_buffers"), attributes(each))
    )


def has_hidden_weights(module: nn.Module) -> bool:
    """Whether some are no parameters: packed by torch.ao, or made constants by torch.jit.freeze."""
    for each in _with_all_below(module):
        if _derives_from(type(each), "torch.jit", "ScriptModule"):
            scripted = attributes(each).get("_c")
            if scripted is not None and (
                not scripted.hasattr("training") or scripted.hasattr("_packed_params")
            ):
                return True
        elif torch.ScriptObject in map(type, list(dict.values(attributes(each)))):
            return True
    return False


def has_forward(module: nn.Module) -> bool:
    """False for a container such as a ModuleList, which is never called and so has no row."""
    bases = (base for base in type(module).__mro__ if base is not nn.Module)
    return "forward" in attributes(module) or any("forward" in vars(base) for base in bases)


def has_weights(module: nn.Module) -> bool:
    """Tells a model from a loss or a transform. A quantized model has only children."""
    if any(value is not None for value in dict.values(_table(module, "_parameters"))):
        return True
    if any(map(is_module, list(dict.values(_table(_scripted_or_itself(module), "_modules"))))):
        return True
    is_scripted = _derives_from(type(module), "torch.jit", "ScriptModule")
    return is_scripted and (bool(parameters(module)) or has_hidden_weights(module))


def has_unregistered_model(module: nn.Module) -> bool:
    """Whether it keeps modules with parameters in a plain list, tuple or dictionary.

    An ensemble may do so. Only the first item of each is looked at, since a list can be long.
    """
    for value in list(dict.values(attributes(module))):
        if (kind := type(value)) is list or kind is tuple or kind is dict:
            first = next(iter(value.values() if kind is dict else value), None)
            if is_module(first) and parameters(first):
                return True
    return False


def wrapped_key(module: nn.Module) -> str | None:
    """If this is one of torch's wrappers, the key of the child that it stands for."""
    table = _table(module, "_modules")
    for home, name, key in _WRAPPERS:
        held = dict.get(table, key)
        if held is not None and is_module(held) and _derives_from(type(module), home, name):
            return key
    return None


def unwrapped(module: nn.Module) -> nn.Module:
    while (key := wrapped_key(module)) is not None and (inner := child(module, key)) is not None:
        module = inner
    return module


def class_name(module: nn.Module) -> str:
    """The name of the class that the user wrote."""
    if _derives_from(type(module), "torch.jit", "ScriptModule"):
        scripted = attributes(_scripted_or_itself(module)).get("_c")
        if scripted is not None:
            return str(scripted._type().name())
    # register_parametrization swaps the module's class for a subclass that it makes.
    classes = type(module).__mro__[child(module, "parametrizations") is not None :]
    return next(
        kind.__name__
        for kind in classes
        if not any(_derives_from(kind, *mixin) for mixin in _MIXINS)
    )
