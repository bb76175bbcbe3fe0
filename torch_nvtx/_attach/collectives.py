"""Marks waits for collectives. With gloo, the time goes into wait() and not the operator."""

from typing import Any

import torch

from .._session.patches import AnyFunction, Patches
from .._session.tracing import is_tracing, runs_eagerly
from .._wire import scopes


def install(patches: Patches) -> None:
    scope = scopes.communication()

    def with_range(original: AnyFunction) -> AnyFunction:
        # In a Python subclass of Work, pybind11 takes this function for an override and calls it
        # again, without end, unless it is named `wait` and its first parameter is the object.
        @runs_eagerly
        def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
            if is_tracing() or patches.is_undone:
                return original(self, *args, **kwargs)
            scope.enter(0)
            try:
                return original(self, *args, **kwargs)
            finally:
                scope.leave(False)

        return wait

    if torch.distributed.is_available():
        patches.wrap(torch.distributed.Work, "wait", with_range)
