"""Wraps the functions of torch's that make up a step, and that have no hook.

Each wrapper calls the original with the same arguments, and all else that it does is guarded.
"""

import functools
import inspect
import operator
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, dataloader

from .._compiler.tracing import runs_eagerly
from .._layers import call_hook
from .._session.guard import guarded
from .._session.patches import AnyFunction, Patches
from .found import FoundSteps
from .hooks import Hooks


@runs_eagerly
def _run_step(hooks: Hooks, optimizer: object, closure: object, call: Callable[[], Any]) -> Any:
    step, has_returned = hooks.begin_step(optimizer, closure), False
    try:
        result = call()
        has_returned = True
        return result
    finally:
        hooks.end_step(step, has_returned)


class _StepWithRange:
    """torch's public step hooks would not do: one is skipped on an error, and both get pickled."""

    def __init__(self, original: AnyFunction, hooks: Hooks) -> None:
        self._original, self._hooks = original, hooks

    @runs_eagerly
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        call = functools.partial(self._original, *args, **kwargs)
        return _run_step(self._hooks, args[0] if args else None, closure, call)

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


def _wrap_optimizers(hooks: Hooks, steps: FoundSteps, patches: Patches) -> None:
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
        steps.on_optimizer_made()

    def noting_optimizers(original: AnyFunction) -> AnyFunction:
        @runs_eagerly
        def patch_step_function(self: Optimizer) -> None:
            original(self)
            on_optimizer_made(type(self))

        return patch_step_function

    # It runs whenever an optimizer is made or unpickled.
    patches.wrap(Optimizer, "_patch_step_function", noting_optimizers)


def _wrap_in_all(
    patches: Patches, homes: Sequence[object], name: str, make: Callable[[Any], AnyFunction]
) -> None:
    """Wrap a function that several modules hold. All must get the same one, or pickle fails."""
    if hasattr(homes[0], name):
        patches.wrap(homes[0], name, make)
        for home in homes[1:]:
            patches.replace(home, name, getattr(homes[0], name))


def install(hooks: Hooks, steps: FoundSteps, patches: Patches) -> None:
    def in_range(name: str) -> Callable[[Any], AnyFunction]:
        def make(original: AnyFunction) -> AnyFunction:
            @runs_eagerly
            def with_range(*args: Any, **kwargs: Any) -> Any:
                opened = hooks.begin_range(name, args)
                try:
                    return original(*args, **kwargs)
                finally:
                    hooks.end_range(opened)

            return with_range

        return make

    def as_backward(original: AnyFunction) -> AnyFunction:
        @runs_eagerly
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            # torch.autograd.grad comes here too, without accumulate_grad.
            backward = hooks.begin_backward() if kwargs.get("accumulate_grad") else None
            has_returned = False
            try:
                result = original(*args, **kwargs)
                has_returned = True
                return result
            finally:
                hooks.end_backward(backward, has_returned)

        return run_backward

    def as_scaled_step(original: AnyFunction) -> AnyFunction:
        # The scaler skips the optimizer after an overflow, and the step is over all the same.
        @runs_eagerly
        def step(self: object, optimizer: object, *args: Any, **kwargs: Any) -> Any:
            call = functools.partial(original, self, optimizer, *args, **kwargs)
            return _run_step(hooks, optimizer, None, call)

        return step

    call_hook.watch(hooks.on_call, patches)
    patches.wrap(DataLoader, "__iter__", in_range("data"))
    patches.wrap(dataloader._BaseDataLoaderIter, "__next__", in_range("data"))
    for owner in (Optimizer, nn.Module):
        patches.wrap(owner, "zero_grad", in_range("zero_grad"))
    for name in ("clip_grad_norm_", "clip_grad_value_"):
        _wrap_in_all(patches, (nn.utils.clip_grad, nn.utils), name, in_range("clip_grad"))
    patches.wrap(torch.amp.GradScaler, "step", as_scaled_step)
    _wrap_optimizers(hooks, steps, patches)
    # And not torch.autograd.backward, which TorchScript and Dynamo recognise by its identity.
    homes = torch.autograd.graph, torch.autograd
    _wrap_in_all(patches, homes, "_engine_run_backward", as_backward)
