"""Reads the arguments of a range from Dynamo's variables, without adding a guard."""

from typing import Any

import torch

from .._ranges.blocks import Range
from .._ranges.traced import UNKNOWN


def python_value(variable: Any) -> tuple[Any, Any]:
    """A variable's value and source. Realising it would guard on it, and compile once per name."""
    if not variable.is_realized():
        return variable.peek_value(), variable.source
    variable = variable.realize()
    if variable.is_python_constant():
        return variable.as_python_constant(), variable.source
    if type(variable).__name__ == "StringFormatVariable":  # an f-string that holds a tensor
        args = [peek(part)[0] for part in variable.sym_args]
        fields = {name: peek(part)[0] for name, part in variable.sym_kwargs.items()}
        return variable.format_string.format(*args, **fields), None
    return getattr(variable, "value", UNKNOWN), variable.source


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | Range | torch.dtype | torch.device | None)


def peek(variable: Any) -> tuple[Any, Any]:
    """The same, but UNKNOWN for a value that a graph must not keep alive or that may change."""
    value, source = python_value(variable)
    return (value if _is_plain(value) else UNKNOWN), source
