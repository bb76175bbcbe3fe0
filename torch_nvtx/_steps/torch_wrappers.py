"""Puts ranges around torch's waits for data, backward passes and optimizer steps.

Each wrapper calls the original with the same arguments, and all else that it does is guarded.
"""

import inspect
import operator
import threading
import types
import weakref
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, dataloader

from .. import _core
from .._compiler.tracing import runs_eagerly
from .._layers import call_hook, modules
from .._session.frames import in_backward
from .._session.guard import guarded
from .._session.patches import AnyFunction, Patches
from .detector import StepDetector
from .loop import LoopRange


class _Thread(threading.local):
    # The range of the optimizer that is stepping. It pauses while its closure runs the model.
    optimizer: LoopRange | None = None


class _Hooks:
    """What happens before and after each wrapped call. `end_…` gets what `begin_…` returned."""

    def __init__(self, detector: StepDetector, patches: Patches) -> None:
        self._detector, self._patches, self._thread = detector, patches, _Thread()

    def _is_off(self) -> bool:
        return self._patches.is_undone or in_backward()

    @guarded
    def on_call(self, module: nn.Module, has_returned: bool) -> None:
        if self._thread.optimizer is not None:
            self._thread.optimizer.close()
        self._detector.on_call(module, has_returned)

    @guarded
    def begin_data(self) -> LoopRange | None:
        if self._is_off():
            return None
        self._detector.before_data()
        return LoopRange("data").open()

    @guarded
    def end_data(self, wait: LoopRange | None) -> None:
        if wait is not None:
            wait.close()

    @guarded
    def begin_backward(self) -> LoopRange | None:
        if self._is_off():
            return None
        if self._thread.optimizer is not None:
            self._thread.optimizer.close()
        self._detector.before_work()
        return LoopRange("backward").open()

    @guarded
    def end_backward(self, backward: LoopRange | None) -> None:
        if backward is None:
            return
        backward.close()
        # If the script has a `backward` of its own open, it marks these parts itself.
        if self._thread.optimizer is not None and not _core.is_open("backward"):
            self._thread.optimizer.open()

    @guarded
    def begin_step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LoopRange | None:
        if self._is_off() or self._thread.optimizer is not None:
            return None
        self._detector.before_work()
        step = self._thread.optimizer = LoopRange("optimizer")
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        return step if callable(closure) and not modules.is_module(closure) else step.open()

    @guarded
    def end_step(self, step: LoopRange | None, has_returned: bool) -> None:
        if step is None:
            return
        self._thread.optimizer = None
        step.close()
        if has_returned:
            self._detector.after_optimizer_step()


class _StepWithRange:
    """torch's public step hooks would not do: one is skipped on an error, and both get pickled."""

    def __init__(self, original: AnyFunction, hooks: _Hooks) -> None:
        self._original, self._hooks = original, hooks

    @runs_eagerly
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        step, has_returned = self._hooks.begin_step(args, kwargs), False
        try:
            result = self._original(*args, **kwargs)
            has_returned = True
            return result
        finally:
            self._hooks.end_step(step, has_returned)

    def __reduce__(self) -> tuple[object, ...]:
        return operator.getitem, ((self._original,), 0)  # loads as the original

    def as_method(self) -> AnyFunction:
        """A plain function that refers to nothing of ours but this object.

        cloudpickle stores a script's own optimizer class with its methods' code, file name and
        closure. What it stores must load where there is no torch_nvtx.
        """

        def step(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        code = step.__code__.replace(co_filename="<optimizer step>")
        scope = Optimizer.profile_hook_step.__globals__
        return runs_eagerly(types.FunctionType(code, scope, closure=step.__closure__))


def _wrap_optimizers(hooks: _Hooks, detector: StepDetector, patches: Patches) -> None:
    ours: weakref.WeakSet[AnyFunction] = weakref.WeakSet()

    @guarded
    def on_optimizer_made(kind: type) -> None:
        if patches.is_undone:
            return
        # Where `step` is defined: a copy in a subclass would hide what is mixed in between.
        owner = next(base for base in kind.__mro__ if "step" in vars(base))
        if inspect.isfunction(step := vars(owner)["step"]) and step not in ours:
            patches.wrap(owner, "step", lambda step: _StepWithRange(step, hooks).as_method())
            ours.add(vars(owner)["step"])
        detector.on_optimizer_made()

    def noting_optimizers(original: AnyFunction) -> AnyFunction:
        @runs_eagerly
        def patch_step_function(self: Optimizer) -> None:
            original(self)
            on_optimizer_made(type(self))

        return patch_step_function

    # It runs whenever an optimizer is made or unpickled.
    patches.wrap(Optimizer, "_patch_step_function", noting_optimizers)


def install(detector: StepDetector, patches: Patches) -> None:
    hooks = _Hooks(detector, patches)

    def as_data_wait(original: AnyFunction) -> AnyFunction:
        @runs_eagerly
        def wait_for_data(self: object) -> Any:
            wait = hooks.begin_data()
            try:
                return original(self)
            finally:
                hooks.end_data(wait)

        return wait_for_data

    def as_backward(original: AnyFunction) -> AnyFunction:
        @runs_eagerly
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            # torch.autograd.grad comes here too, without accumulate_grad.
            backward = hooks.begin_backward() if kwargs.get("accumulate_grad") else None
            try:
                return original(*args, **kwargs)
            finally:
                hooks.end_backward(backward)

        return run_backward

    call_hook.watch(hooks.on_call, patches)
    patches.wrap(DataLoader, "__iter__", as_data_wait)
    patches.wrap(dataloader._BaseDataLoaderIter, "__next__", as_data_wait)
    _wrap_optimizers(hooks, detector, patches)
    # And not torch.autograd.backward, which TorchScript and Dynamo recognise by its identity.
    name = "_engine_run_backward"
    patches.wrap(torch.autograd.graph, name, as_backward)
    patches.replace(torch.autograd, name, getattr(torch.autograd.graph, name))
