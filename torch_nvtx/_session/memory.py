"""Records allocations, and says which of them are parameters, gradients and optimizer state."""

from collections.abc import Iterable

import torch
from torch import nn

from .._errors import warn_without_raising
from .._layers import modules
from .._layers.registry import registry
from .._steps import optimizers
from .._steps.hooks import Hooks
from . import metadata
from .extension import Autograd
from .guard import guarded
from .patches import Patches
from .session import session
from .torch_profiler import around_programs_profiler, programs_profiler_is_on

# As csrc/nvtx/format.h numbers them.
_PARAMETERS, _GRADIENTS, _OPTIMIZER = range(3)
_ONLY_ONE = "torch reports allocations to only one listener"


def _local(tensor: torch.Tensor) -> object:
    """A DTensor has no memory of its own."""
    return tensor._local_tensor if type(tensor).__name__ == "DTensor" else tensor  # type: ignore[attr-defined]


class _Holders:
    def __init__(self, autograd: Autograd) -> None:
        self._autograd = autograd
        self._is_on = False
        self._models_seen: set[int] = set()

    def install(self, costly: Patches) -> None:
        self._is_on, self._models_seen = True, set()
        costly.on_undo(lambda: setattr(self, "_is_on", False))
        costly.on_undo(lambda: self._autograd.mark_memory_events(False))
        self._autograd.mark_memory_events(True)
        self._mark_models(registry.models())
        for optimizer in optimizers.existing():
            self.after_optimizer(optimizer)

    def _mark(self, holder: int, values: Iterable[object]) -> None:
        tensors = [value for value in values if issubclass(type(value), torch.Tensor)]
        self._autograd.mark_holder(holder, [*map(_local, tensors)])  # type: ignore[arg-type]

    def _mark_models(self, models: Iterable[nn.Module], with_parameters: bool = True) -> None:
        weights = [weight for model in models for weight in modules.parameters(model)]
        with torch._C.DisableTorchFunction():
            self._mark(_PARAMETERS, weights if with_parameters else ())
            self._mark(_GRADIENTS, [weight.grad for weight in weights if weight.is_leaf])

    @guarded
    def before_call(self, model: nn.Module) -> None:
        if self._is_on and id(model) not in self._models_seen:
            self._models_seen.add(id(model))
            self._mark_models([model])

    @guarded
    def after_backward(self) -> None:
        if self._is_on:
            self._mark_models(registry.models(), with_parameters=False)

    @guarded
    def after_optimizer(self, optimizer: object) -> None:
        state = object.__getattribute__(optimizer, "__dict__").get("state")
        if self._is_on and issubclass(type(state), dict):
            entries = [entry for entry in dict.values(state) if type(entry) is dict]
            self._mark(_OPTIMIZER, (value for entry in entries for value in entry.values()))


def install(hooks: Hooks, patches: Patches) -> None:
    if (autograd := session.autograd) is None:
        return
    if programs_profiler_is_on() or not autograd.start_listening_to_memory():
        warn_without_raising(
            "memory", f"memory is not recorded: {_ONLY_ONE}, and the program's profiler is on."
        )
        return

    def make_way() -> None:
        autograd.stop_listening_to_memory()
        if session.is_recording:
            metadata.state_memory_is_cut()
        warn_without_raising(
            "memory",
            f"memory is not recorded from here on: {_ONLY_ONE}, and the program has started a "
            "profiler of its own.",
        )

    around_programs_profiler(patches, ("_prepare_profiler", "_enable_profiler"), before=make_way)
    patches.on_undo(autograd.stop_listening_to_memory)
    patches.after_fork(autograd.stop_listening_to_memory)
    hooks.observer = holders = _Holders(autograd)
    session.add_costly(holders.install)
