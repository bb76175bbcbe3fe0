"""Asks about the code that is running: its variables, and whether backward called it."""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch

from .tracing import never_compiled_alone


@never_compiled_alone
def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class variables_of:
    """Before Python 3.13, `f_locals` is a snapshot that the frame keeps, tensors and all."""

    __slots__ = ("_code", "_is_ours", "_variables")

    def __init__(self, frame: FrameType) -> None:
        self._code, self._variables = frame.f_code, frame.f_locals
        # With more than three references, the user's own locals() is that same dict.
        self._is_ours = type(self._variables) is dict and sys.getrefcount(self._variables) <= 3

    def __enter__(self) -> Mapping[str, Any]:
        return self._variables

    def __exit__(self, *error: object) -> None:
        # A debugger would write the emptied snapshot back.
        if self._is_ours and sys.gettrace() is None and sys.getprofile() is None:
            for name in self._code.co_varnames + self._code.co_cellvars + self._code.co_freevars:
                self._variables.pop(name, None)
