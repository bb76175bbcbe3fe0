"""Parses an operator's name and arguments, in the form that csrc/wire/texts.h describes."""

import math
import re
from dataclasses import dataclass
from typing import Any

_TENSOR = re.compile(r"([A-Za-z][^\[\],]*)\[([\d, ]*)\]")


class Unreadable(Exception):
    """The sizes that a formula needs are symbolic, nested or sparse, or were not recorded."""


@dataclass(frozen=True)
class Tensor:
    type: str
    sizes: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.sizes)


def _value(text: str) -> Any:
    if "?" in text:
        return Unreadable
    tensors = [
        Tensor(kind, tuple(map(int, re.findall(r"\d+", sizes))))
        for kind, sizes in _TENSOR.findall(text)
    ]
    if text.startswith("["):
        return tensors or [_value(part.strip()) for part in text[1:-1].split(",") if part]
    if tensors:
        return tensors[0]
    return int(text) if re.fullmatch(r"-?\d+", text) else {"True": True, "False": False}.get(text)


class Arguments:
    """Each getter raises Unreadable if the argument is not what it asks for."""

    def __init__(self, text: str) -> None:
        self.values = [_value(part) for part in text.split(";")] if text else []

    def _at(self, index: int, kind: type) -> Any:
        value = self.values[index] if index < len(self.values) else None
        if not isinstance(value, kind):
            raise Unreadable
        return value

    def sizes(self, index: int) -> tuple[int, ...]:
        tensor: Tensor = self._at(index, Tensor)
        return tensor.sizes

    def count(self, index: int) -> int:
        return math.prod(self.sizes(index))

    def number(self, index: int) -> int:
        return int(self._at(index, int))

    def numbers(self, index: int) -> list[int]:
        if not all(isinstance(value, int) for value in self._at(index, list)):
            raise Unreadable
        return list(self._at(index, list))

    def tensors(self, index: int) -> list[Tensor]:
        found = [value for value in self._at(index, list) if isinstance(value, Tensor)]
        if not found:
            raise Unreadable
        return found

    def is_given(self, index: int) -> bool:
        return index < len(self.values) and self.values[index] is not None

    def all_tensors(self) -> list[Tensor]:
        lists = (value if isinstance(value, list) else [value] for value in self.values)
        return [value for each in lists for value in each if isinstance(value, Tensor)]
