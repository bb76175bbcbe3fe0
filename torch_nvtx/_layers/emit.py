"""A range for every operator and every layer, with no model in hand."""

import threading
from contextlib import ExitStack

from .. import _arguments
from .._errors import warn_once
from .._session.session import session
from .._session.tracing import is_tracing, never_compiled_alone
from .adoption import Adoption
from .filters import LayerFilter
from .registry import registry

__all__ = ["emit_nvtx"]


class _Thread(threading.local):
    """Frameworks enter one instance and exit a new one, so instances hold no state."""

    def __init__(self) -> None:
        self.blocks: list[ExitStack] = []
        self.has_operator_ranges = False


_thread = _Thread()


class emit_nvtx:
    """PyTorch's `emit_nvtx`, plus layer ranges. It needs no GPU and does not synchronise.

    Args:
        record_shapes: Add input sizes to the operators' labels, and in a mark to each layer.
        modules: Give every module that is called a forward and a gradient range.
        ops: Give every operator a range, labelled as PyTorch labels it.
    """

    def __init__(
        self,
        enabled: bool = True,
        record_shapes: bool = False,
        modules: bool = True,
        ops: bool = True,
    ) -> None:
        self._enabled = _arguments.flag("enabled", enabled)
        self._record_shapes = _arguments.flag("record_shapes", record_shapes)
        self._modules = _arguments.flag("modules", modules)
        self._ops = _arguments.flag("ops", ops)

    @never_compiled_alone
    def __enter__(self) -> "emit_nvtx":
        if is_tracing() or not self._enabled:
            return self
        with ExitStack() as block:
            if self._modules:
                adoption = Adoption(LayerFilter(), self._record_shapes)
                registry.start_adopting(adoption)
                block.callback(registry.stop_adopting, adoption)
            is_covered = _thread.has_operator_ranges or session.has_operator_ranges
            if self._ops and not is_covered and (autograd := session.autograd):
                handle = autograd.start_operator_ranges(self._record_shapes, False)
                block.callback(autograd.stop_operator_ranges, handle)
                _thread.has_operator_ranges = True
                block.callback(setattr, _thread, "has_operator_ranges", False)
            _thread.blocks.append(block.pop_all())
        return self

    @never_compiled_alone
    def __exit__(self, *error: object) -> None:
        if is_tracing() or not self._enabled:
            return
        if _thread.blocks:
            _thread.blocks.pop().close()
        else:
            warn_once("emit_nvtx", "emit_nvtx was exited on a thread that had not entered it.")
