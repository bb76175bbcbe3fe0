"""Puts ranges around torch's waits for data, backward passes and optimizer steps."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, dataloader

from .. import _core
from .._compiler.tracing import is_tracing, never_compiled_alone, runs_eagerly
from .._layers import call_hook
from .._session.frames import in_backward
from .detector import Command
from .loop import Part

AnyFunction = Callable[..., Any]


class _Thread(threading.local):
    # The range of the optimizer that is stepping. It pauses while its closure runs the model.
    optimizer: Part | None = None


_thread = _Thread()


def _with_range(function: AnyFunction, name: str, before: Callable[[], None]) -> AnyFunction:
    @functools.wraps(function)
    @runs_eagerly
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_tracing() or in_backward():
            return function(*args, **kwargs)
        before()
        with Part(name):
            return function(*args, **kwargs)

    return wrapper


def _as_backward(backward: AnyFunction, command: Command) -> AnyFunction:
    marked = _with_range(backward, "backward", command.before_work)

    @functools.wraps(backward)
    @runs_eagerly
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_tracing() or _thread.optimizer is None or in_backward():
            return marked(*args, **kwargs)
        _thread.optimizer.close()
        result = marked(*args, **kwargs)
        if not _core.is_open("backward"):  # else the script marks these parts itself
            _thread.optimizer.open()
        return result

    return wrapper


def _as_step(step: AnyFunction, command: Command) -> AnyFunction:
    # Public step hooks would do, but that the second one is skipped when a step raises.
    @functools.wraps(step)
    @runs_eagerly
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_tracing() or in_backward() or _thread.optimizer is not None:
            return step(self, *args, **kwargs)
        command.before_work()
        part = Part("optimizer")
        closure = args[0] if args else kwargs.get("closure")
        if not callable(closure) or isinstance(closure, torch.nn.Module):
            part.open()
        _thread.optimizer = part
        try:
            result = step(self, *args, **kwargs)
        finally:
            _thread.optimizer = None
            part.close()
        command.after_optimizer_step()
        return result

    vars(wrapper)["_torch_nvtx_step"] = True
    return wrapper


def install(command: Command) -> None:
    @never_compiled_alone
    def on_call(module: torch.nn.Module, has_returned: bool) -> None:
        if _thread.optimizer is not None:
            _thread.optimizer.close()
        command.on_call(module, has_returned)

    call_hook.watch(on_call)
    torch.autograd.backward = _as_backward(torch.autograd.backward, command)
    for owner, name in ((DataLoader, "__iter__"), (dataloader._BaseDataLoaderIter, "__next__")):
        setattr(owner, name, _with_range(getattr(owner, name), "data", command.before_data))

    patch_step = torch.optim.Optimizer._patch_step_function  # runs when one is made or unpickled

    @functools.wraps(patch_step)
    @never_compiled_alone
    def patch_step_and_wrap(self: Any) -> None:
        patch_step(self)
        if not is_tracing():
            if not hasattr(type(self).step, "_torch_nvtx_step"):
                type(self).step = _as_step(type(self).step, command)
            command.on_optimizer_made()

    torch.optim.Optimizer._patch_step_function = patch_step_and_wrap  # type: ignore[method-assign]
