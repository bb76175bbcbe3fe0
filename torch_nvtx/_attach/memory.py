"""Records allocations, and says which of them are parameters, gradients and optimizer state."""

import queue
import threading
from collections.abc import Iterable
from concurrent.futures.thread import _WorkItem
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import nn

from .._errors import warn_without_raising
from .._layers import modules
from .._layers.registry import registry
from .._session import metadata
from .._session.extension import Autograd
from .._session.guard import attempt, guarded
from .._session.patches import AnyFunction, Patches
from .._session.session import session
from .._steps import optimizers
from .._steps.hooks import Hooks
from .._wire.facts import Gap
from . import other_profilers
from .tensors import state_of_optimizer, tensors_in

# As csrc/wire/texts.h numbers them.
_PARAMETERS, _GRADIENTS, _OPTIMIZER = range(3)
_NOBODY = -1  # it counts only towards the total
_ONLY_ONE = "torch reports allocations to only one listener"


class _Holders:
    """To read `.grad` while another thread's backward sets it can crash. So a model's gradients are
    read only by the one thread that calls it with gradients on, and are unknown if several do."""

    def __init__(self, autograd: Autograd) -> None:
        self._autograd = autograd
        self._is_on = False
        self._marked: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self._trained_by: dict[int, threading.Thread | None] = {}  # by model; None if by several

    def install(self, costly: Patches) -> None:
        self._is_on = True
        costly.on_undo(lambda: setattr(self, "_is_on", False))
        costly.on_undo(lambda: self._autograd.mark_memory_events(False))
        self._autograd.mark_memory_events(True)

    @guarded
    def after_window_opens(self) -> None:
        self._marked.clear()
        for model in registry.models():
            self._mark_weights(model)
        for optimizer in optimizers.existing():
            self.after_optimizer(optimizer)

    def _mark(self, holder: int, values: Iterable[object]) -> None:
        self._autograd.mark_holder(holder, tensors_in(values))

    def _mark_weights(self, model: nn.Module) -> None:
        self._mark(_PARAMETERS, modules.parameters(model))
        self._mark(_NOBODY, modules.other_tensors(model))
        if modules.has_hidden_weights(model):
            metadata.state(Gap.MEMORY_HOLDERS.value)
        if torch.cuda.is_initialized() and torch.cuda.get_allocator_backend() != "native":
            metadata.state(Gap.MEMORY_OF_OTHER_ALLOCATOR.value)

    def _mark_gradients(self, model: nn.Module) -> None:
        here = threading.current_thread()
        trainer = self._trained_by.get(id(model), here)
        if trainer is None:
            metadata.state(Gap.MEMORY_HOLDERS.value)
        elif trainer is here:
            with torch._C.DisableTorchFunction():
                weights = modules.parameters(model)
                self._mark(_GRADIENTS, [weight.grad for weight in weights if weight.is_leaf])

    @guarded
    def before_call(self, model: nn.Module) -> None:
        self._autograd.listen_to_this_thread()
        if has_grad := torch.is_grad_enabled():
            here = threading.current_thread()
            before = self._trained_by.get(id(model), here)
            is_alone = before is here or (before is not None and not before.is_alive())
            self._trained_by[id(model)] = here if is_alone else None
        if self._is_on and id(model) not in self._marked:
            self._marked[id(model)] = model
            self._mark_weights(model)
            if has_grad and self._trained_by[id(model)] is not None:
                self._mark_gradients(model)

    @guarded
    def after_backward(self) -> None:
        if self._is_on:
            # No call is seen inside a compiled function.
            for model in list(self._marked.values()) or registry.models():
                self._mark_gradients(model)

    @guarded
    def after_optimizer(self, optimizer: object) -> None:
        if self._is_on:
            self._mark(_OPTIMIZER, state_of_optimizer(optimizer))

    @guarded
    def before_replay(self) -> None:
        """A CUDA graph works in memory that it set aside as it was captured, and reports none."""
        if self._is_on:
            metadata.state(Gap.MEMORY_IN_GRAPHS.value)


def _listen_to_other_threads(autograd: Autograd, patches: Patches) -> None:
    """A block that one thread allocates, another may free.

    Only a thread itself can begin to listen: as it starts, or else as it gets work or hands it on.
    """

    def listening(original: AnyFunction) -> AnyFunction:
        def method(*args: Any, **kwargs: Any) -> Any:
            with attempt():
                autograd.listen_to_this_thread()
            return original(*args, **kwargs)

        return method

    patches.wrap(threading.Thread, "_bootstrap_inner", listening)
    patches.wrap(_WorkItem, "run", listening)
    patches.wrap(queue.Queue, "get", listening)
    patches.wrap(queue.Queue, "put", listening)


def install(hooks: Hooks, patches: Patches) -> None:
    if (autograd := session.autograd) is None:
        return
    autograd.start_listening_to_memory()
    patches.on_undo(autograd.stop_listening_to_memory)
    if other_profilers.is_on() or not autograd.listen_to_this_thread():
        autograd.stop_listening_to_memory()
        warn_without_raising(
            "memory", f"memory is not recorded: {_ONLY_ONE}, and the program's profiler is on."
        )
        return

    def make_way() -> None:
        autograd.stop_listening_to_memory()
        if session.is_recording:
            metadata.state(Gap.MEMORY_AFTER_OTHER_PROFILER.value)
        warn_without_raising(
            "memory",
            f"memory is not recorded from here on: {_ONLY_ONE}, and the program has started a "
            "profiler of its own.",
        )

    other_profilers.around(patches, other_profilers.STARTS, before=make_way)
    patches.after_fork(autograd.stop_listening_to_memory)
    _listen_to_other_threads(autograd, patches)
    hooks.observe(holders := _Holders(autograd))
    session.install_while_recording(holders.install)
