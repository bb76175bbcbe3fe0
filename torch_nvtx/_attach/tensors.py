"""Finds the tensors that hold an object's memory, without running any of the program's code."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from types import MemberDescriptorType, ModuleType
from typing import Any

import torch
from torch import nn

from .._steps.turns import groups_of

_CONTAINERS: tuple[Any, ...] = (list, tuple, deque, set)
_NOT_STATE = (torch.Tensor, nn.Module, torch.optim.Optimizer, type, ModuleType, dict, int, float)
_MOST_NESTING = 8


def _attributes(owner: object) -> list[object]:
    found: list[object] = []
    with suppress(AttributeError):
        found += object.__getattribute__(owner, "__dict__").values()
    for kind in type(owner).__mro__:
        for member in vars(kind).values() if "__slots__" in vars(kind) else ():
            if type(member) is MemberDescriptorType:
                with suppress(AttributeError):
                    found.append(member.__get__(owner))
    return found


def _attributes_of_subclass(tensor: object) -> list[object]:
    """A DTensor or a quantized weight has no memory of its own, and keeps tensors that have."""
    return [value for value in _attributes(tensor) if issubclass(type(value), torch.Tensor)]


def _inside(value: object) -> Iterable[object]:
    kind = type(value)
    if issubclass(kind, dict):
        return list(dict.values(value))  # type: ignore[arg-type]
    if issubclass(kind, torch.Tensor):
        return () if kind in (torch.Tensor, nn.Parameter) else _attributes_of_subclass(value)
    base = next((base for base in _CONTAINERS if issubclass(kind, base)), None)
    return list(base.__iter__(value)) if base else ()


def _all_in(values: Iterable[object]) -> list[object]:
    seen: dict[int, object] = {}
    for _ in range(_MOST_NESTING):
        new = {id(value): value for value in values if id(value) not in seen}
        seen |= new
        values = [inner for value in new.values() for inner in _inside(value)]
    return list(seen.values())


def tensors_in(values: Iterable[object]) -> list[object]:
    """Those among the values, in their containers, and inside subclasses of Tensor."""
    return [value for value in _all_in(values) if issubclass(type(value), torch.Tensor)]


def state_of_optimizer(optimizer: object) -> list[object]:
    """With what it keeps in its groups, and in objects of its own such as a projector."""
    groups = [each for each in groups_of(optimizer) if type(each) is dict]
    found = [value for each in groups for key, value in each.items() if key != "params"]
    found.append(object.__getattribute__(optimizer, "__dict__").get("state"))
    holders = [each for each in _all_in(found) if not issubclass(type(each), _NOT_STATE)]
    found += (value for each in holders for value in _attributes(each))
    return [each for each in found if not issubclass(type(each), nn.Parameter)]
