"""Records allocations, and says which of them are parameters, gradients and optimizer state."""

import threading
from collections.abc import Iterable
from weakref import WeakValueDictionary

import torch
from torch import nn

from .._errors import warn_without_raising
from .._layers import modules
from .._layers.registry import registry
from .._session import metadata
from .._session.extension import Autograd
from .._session.guard import guarded
from .._session.patches import Patches
from .._session.session import session
from .._steps import optimizers
from .._steps.hooks import Hooks
from .torch_profiler import around_programs_profiler, programs_profiler_is_on

# As csrc/nvtx/format.h numbers them.
_PARAMETERS, _GRADIENTS, _OPTIMIZER = range(3)
_NOBODY = -1  # it counts only towards the total
_ONLY_ONE = "torch reports allocations to only one listener"


def _local(tensor: torch.Tensor) -> object:
    """A DTensor has no memory of its own."""
    return tensor._local_tensor if type(tensor).__name__ == "DTensor" else tensor  # type: ignore[attr-defined]


class _Holders:
    """To read `.grad` while another thread's backward sets it can crash, so this reads only the
    gradients of models that no thread but the listening one has called."""

    def __init__(self, autograd: Autograd) -> None:
        self._autograd = autograd
        self._is_on = False
        self._thread = threading.get_ident()
        self._own: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self._called_elsewhere: set[int] = set()

    def install(self, costly: Patches) -> None:
        self._is_on = True
        self._own.clear()
        costly.on_undo(lambda: setattr(self, "_is_on", False))
        costly.on_undo(lambda: self._autograd.mark_memory_events(False))
        self._autograd.mark_memory_events(True)
        for model in registry.models():
            self._mark_weights(model)
        for optimizer in optimizers.existing():
            self.after_optimizer(optimizer)

    def _is_listening(self) -> bool:
        return self._is_on and threading.get_ident() == self._thread

    def _mark(self, holder: int, values: Iterable[object]) -> None:
        tensors = [value for value in values if issubclass(type(value), torch.Tensor)]
        self._autograd.mark_holder(holder, [*map(_local, tensors)])  # type: ignore[arg-type]

    def _mark_weights(self, model: nn.Module) -> None:
        self._mark(_PARAMETERS, modules.parameters(model))
        self._mark(_NOBODY, modules.buffers(model))

    def _mark_gradients(self, model: nn.Module) -> None:
        if id(model) not in self._called_elsewhere:
            with torch._C.DisableTorchFunction():
                weights = modules.parameters(model)
                self._mark(_GRADIENTS, [weight.grad for weight in weights if weight.is_leaf])

    @guarded
    def before_call(self, model: nn.Module) -> None:
        if threading.get_ident() != self._thread:
            self._called_elsewhere.add(id(model))
        elif self._is_on and id(model) not in self._own:
            self._own[id(model)] = model
            self._mark_weights(model)
            if torch.is_grad_enabled():
                self._mark_gradients(model)

    @guarded
    def after_backward(self) -> None:
        if self._is_listening():
            # No call is seen inside a compiled function.
            for model in list(self._own.values()) or registry.models():
                self._mark_gradients(model)

    @guarded
    def after_optimizer(self, optimizer: object) -> None:
        state = object.__getattribute__(optimizer, "__dict__").get("state")
        if self._is_listening() and issubclass(type(state), dict):
            entries = [entry for entry in list(dict.values(state)) if type(entry) is dict]
            self._mark(_OPTIMIZER, (value for entry in entries for value in list(entry.values())))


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
