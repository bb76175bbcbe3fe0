"""Gets module calls to csrc/python/layer_hook.cpp, which explains the hook point."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import nn
from torch.nn.modules import module as nn_module

from .. import _core
from .._compiler.tracing import is_tracing, never_compiled_alone
from .._session import extension

_SLOT = "_compiled_call_impl"


class _Slot(_core.CallSlot):
    """A Python subclass, because property keeps its getter's docstring in the instance's dict."""


def _slot_as_dynamo_sees_it(module: nn.Module) -> Any:
    return module.__dict__.get("_compiled_call_impl")


def _slot_is_free() -> bool:
    call = getattr(nn.Module, "_wrapped_call_impl", None)
    return call is not None and _SLOT in call.__code__.co_names and vars(nn.Module)[_SLOT] is None


# Taken for good: compiled code guards on the slot, and would be compiled again if it changed.
_HAS_SLOT = extension.PROFILING and _slot_is_free()
if _HAS_SLOT:
    setattr(nn.Module, _SLOT, _Slot(_slot_as_dynamo_sees_it))

_watcher: Callable[[nn.Module, bool], None] | None = None


def watch(watcher: Callable[[nn.Module, bool], None]) -> None:
    """Tell `watcher` of each thread's outermost module calls, and whether they have returned."""
    global _watcher
    _watcher = watcher
    _core.watch_layers(watcher)


def outermost_watcher() -> Callable[[nn.Module, bool], None] | None:
    """For a compiled graph, whose modules are never called."""
    return None if _watcher is None or _core.is_in_layer() or _entered.layers else _watcher


class _Entered(threading.local):
    def __init__(self) -> None:
        self.layers: list[tuple[int, tuple[int, int] | None]] = []


_entered = _Entered()


@never_compiled_alone
def _before_forward(module: nn.Module, args: tuple[Any, ...]) -> None:
    if not is_tracing():
        if _watcher is not None and not _entered.layers:
            _watcher(module, False)
        _entered.layers.append((id(module), _core.enter_layer(module, list(args))))


@never_compiled_alone
def _after_forward(module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
    # It also runs when an earlier pre-hook raised, and for calls that began before the hooks did.
    if not is_tracing() and _entered.layers and _entered.layers[-1][0] == id(module):
        _, token = _entered.layers.pop()
        if token is not None:
            _core.leave_layer(*token)
        if _watcher is not None and not _entered.layers:
            _watcher(module, True)


def install(on_new_child: Callable[[nn.Module], None]) -> ExitStack:
    """Register the hooks that annotation needs, until the result is closed."""

    @never_compiled_alone
    def on_registration(parent: nn.Module, name: str, child: nn.Module | None) -> None:
        if not is_tracing():
            on_new_child(parent)

    undo = ExitStack()
    undo.enter_context(nn_module.register_module_module_registration_hook(on_registration))
    if not _HAS_SLOT:
        # Global hooks: one on the module itself would turn off TransformerEncoderLayer's fast path.
        undo.enter_context(nn_module.register_module_forward_pre_hook(_before_forward))
        undo.enter_context(nn_module.register_module_forward_hook(_after_forward, always_call=True))
    return undo
