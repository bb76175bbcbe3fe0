"""Asks about the code that is running: its variables, and whether backward called it."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType

import torch

from .. import _core
from .tracing import never_compiled_alone


@never_compiled_alone
def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class Variables:
    """A frame's variables by name. Never use `f_locals`, which changes the program's locals()."""

    __slots__ = ("_frame",)

    def __init__(self, frame: FrameType) -> None:
        self._frame = frame

    def __getitem__(self, name: str) -> object:
        return _core.frame_variable(self._frame, name)

    def values(self) -> Iterator[object]:
        code = self._frame.f_code
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            with suppress(KeyError):
                yield self[name]


def running_methods() -> Iterator[tuple[FrameType, object]]:
    """Each method on this thread's stack with its `self`, innermost first."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        code = frame.f_code
        if code.co_argcount and code.co_varnames[0] == "self":
            with suppress(KeyError):
                yield frame, _core.frame_variable(frame, "self")
