"""Finds the tensors that hold an object's memory, without running any of the program's code."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

import torch
from torch import nn

_CONTAINERS: tuple[Any, ...] = (list, tuple, deque, set)
_MOST_NESTING = 8


def _attributes_of_subclass(tensor: object) -> list[object]:
    """A DTensor or a quantized weight has no memory of its own, and keeps tensors that have."""
    found = list(object.__getattribute__(tensor, "__dict__").values())
    for kind in type(tensor).__mro__:
        for member in vars(kind).values() if "__slots__" in vars(kind) else ():
            if type(member) is MemberDescriptorType:
                with suppress(AttributeError):
                    found.append(member.__get__(tensor))
    return [value for value in found if issubclass(type(value), torch.Tensor)]


def _inside(value: object) -> Iterable[object]:
    kind = type(value)
    if issubclass(kind, dict):
        return list(dict.values(value))  # type: ignore[arg-type]
    if issubclass(kind, torch.Tensor):
        return () if kind in (torch.Tensor, nn.Parameter) else _attributes_of_subclass(value)
    base = next((base for base in _CONTAINERS if issubclass(kind, base)), None)
    return list(base.__iter__(value)) if base else ()


def tensors_in(values: Iterable[object]) -> list[object]:
    """Those among the values, in their containers, and inside subclasses of Tensor."""
    seen: dict[int, object] = {}
    for _ in range(_MOST_NESTING):
        new = {id(value): value for value in values if id(value) not in seen}
        seen |= new
        values = [inner for value in new.values() for inner in _inside(value)]
    return [value for value in seen.values() if issubclass(type(value), torch.Tensor)]
