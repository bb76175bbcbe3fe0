"""Wraps the functions of torch's that make up a step, and that have no hook.

Each wrapper calls the original with the same arguments, and all else that it does is guarded.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, dataloader

from .._layers import call_hook
from .._session.patches import AnyFunction, Patches
from .._session.tracing import runs_eagerly
from .hooks import Hooks


def _wrap_in_all(
    patches: Patches, homes: Sequence[object], name: str, make: Callable[[Any], AnyFunction]
) -> None:
    """Wrap a function that several modules hold. All must get the same one, or pickle fails."""
    if hasattr(homes[0], name):
        patches.wrap(homes[0], name, make)
        for home in homes[1:]:
            patches.replace(home, name, getattr(homes[0], name))


def install(hooks: Hooks, patches: Patches) -> None:
    def in_range(name: str) -> Callable[[Any], AnyFunction]:
        def make(original: AnyFunction) -> AnyFunction:
            @runs_eagerly
            def with_range(*args: Any, **kwargs: Any) -> Any:
                if hooks.counter.is_on():
                    return original(*args, **kwargs)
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
            if hooks.counter.is_on():
                hooks.counter.backward_passes += 1
                return original(*args, **kwargs)
            # torch.autograd.grad comes here too, without accumulate_grad.
            backward = hooks.begin_backward(kwargs.get("accumulate_grad", False))
            has_returned = False
            try:
                result = original(*args, **kwargs)
                has_returned = True
                return result
            finally:
                hooks.end_backward(backward, has_returned)

        return run_backward

    call_hook.watch(hooks.on_call, patches)
    patches.wrap(DataLoader, "__iter__", in_range("data"))
    patches.wrap(dataloader._BaseDataLoaderIter, "__next__", in_range("data"))
    for owner in (Optimizer, nn.Module):
        patches.wrap(owner, "zero_grad", in_range("zero_grad"))
    for name in ("clip_grad_norm_", "clip_grad_value_"):
        _wrap_in_all(patches, (nn.utils.clip_grad, nn.utils), name, in_range("clip_grad"))
    # And not torch.autograd.backward, which TorchScript and Dynamo recognise by its identity.
    homes = torch.autograd.graph, torch.autograd
    _wrap_in_all(patches, homes, "_engine_run_backward", as_backward)
