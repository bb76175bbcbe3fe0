"""Tells which optimizers take the same turn in the loop, so that their steps are of one kind."""

import sys
import traceback

import torch

from .._layers import modules
from .._layers.registry import registry

_MOST_REMEMBERED = 4096


def groups_of(optimizer: object) -> list[object]:
    groups = object.__getattribute__(optimizer, "__dict__").get("param_groups")
    return groups if type(groups) is list else []


def _first_weights(optimizer: object) -> list[torch.Tensor]:
    first = next(iter(groups_of(optimizer)), None)
    weights = first.get("params") if type(first) is dict else None
    return weights if type(weights) is list else []


def first_weights(optimizer: object) -> int:
    """The id of its first parameter, or its own if it has none."""
    return id(next(iter(_first_weights(optimizer)), optimizer))


class Turns:
    """An optimizer's turn is named by its weights. But a loop that fits one sample after another
    has new weights for each, so those get the turn of the last that the same line stepped."""

    def __init__(self) -> None:
        self._by_weights: dict[int, int] = {}
        self._by_use: dict[object, int] = {}
        self._made_in_loop: set[int] = set()

    def on_made(self, optimizer: object) -> None:
        if self._by_weights:
            self._made_in_loop.add(id(optimizer))

    def of(self, optimizer: object, weights: int, is_first_in_step: bool) -> int:
        """`weights` is its `first_weights`."""
        if (turn := self._by_weights.get(weights)) is None:
            if len(self._by_weights) >= _MOST_REMEMBERED:
                self._by_weights.clear()
            turn = self._of_new(optimizer, weights) if is_first_in_step else weights
            self._by_weights[weights] = turn
        self._made_in_loop.discard(id(optimizer))
        return turn

    def _of_new(self, optimizer: object, weights: int) -> int:
        shapes = None  # samples may differ in size, where models that do are not alike
        if any(weights in map(id, modules.parameters(model)) for model in registry.models()):
            with torch._C.DisableTorchFunction():
                shapes = tuple(weight.shape for weight in _first_weights(optimizer))
        stack = traceback.walk_stack(sys._getframe())
        use = type(optimizer), shapes, tuple((frame.f_code, line) for frame, line in stack)
        turn = self._by_use.setdefault(use, weights)
        # Two models that were there from the start take turns, as a GAN's do.
        return turn if shapes is None or id(optimizer) in self._made_in_loop else weights
