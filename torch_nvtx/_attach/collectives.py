"""Marks waits for collectives. With gloo, the time goes into wait() and not the operator."""

from typing import Any

import torch

from .. import _core
from .._session.patches import AnyFunction, Patches
from .._session.tracing import is_tracing, runs_eagerly


def install(patches: Patches) -> None:
    scope = _core.Scope("communication", "torch_nvtx")

    def with_range(original: AnyFunction) -> AnyFunction:
        # In a Python subclass of Work, pybind11 takes this function for an override and calls it
        # again, without end, unless it is named `wait` and its first parameter is the object.
        @runs_eagerly
        def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
            if is_tracing() or patches.is_undone:
                return original(self, *args, **kwargs)
            scope.push()  # and not enter(), which would take a wait in backward for a recompute
            try:
                return original(self, *args, **kwargs)
            finally:
                _core.pop("torch_nvtx")

        return wait

    if torch.distributed.is_available():
        patches.wrap(torch.distributed.Work, "wait", with_range)
