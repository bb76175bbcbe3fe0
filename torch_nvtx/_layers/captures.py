"""Keeps for each CUDA graph which ranges made its nodes, and tells each recording that replays it.

csrc/nvtx/capture_log.h finds that out while the graph is captured, which is mostly long before a
window. So layers have ranges during every capture, also while nothing is recorded.
"""

import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .. import _core
from .._session import extension
from .._session.guard import guarded
from .._session.patches import AnyFunction, Patches
from .._session.session import session
from .._session.tracing import runs_eagerly
from .registry import registry


@functools.cache
def _cuda_calls() -> list[int] | None:
    """Those of the runtime that torch calls, in the order of CudaCalls."""
    if torch.version.cuda is None:
        return None
    info = "cudaStreamGetCaptureInfo" + (
        "_v2" if int(torch.version.cuda.split(".")[0]) < 13 else ""
    )
    names = info, "cudaGraphGetNodes", "cudaGetLastError"
    for path in None, str(Path(torch.__file__).with_name("lib") / "libtorch_cuda.so"):
        library = ctypes.CDLL(path)
        if all(hasattr(library, name) for name in names):
            return [ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names]
    return None


def _has_compiled_code() -> bool:
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return frames is not None and bool(getattr(getattr(frames, "input_codes", None), "seen", True))


class _Thread(threading.local):
    # Set while a compiled graph runs with no ranges. It gives that graph its ranges after all.
    on_capture: Callable[[], None] | None = None


class _Captures:
    def __init__(self) -> None:
        self.thread = _Thread()
        self.has_seen_any = False
        self._maps: weakref.WeakKeyDictionary[object, _core.GraphMap] = weakref.WeakKeyDictionary()
        self._capturing: tuple[weakref.ref[object], Patches] | None = None
        self._is_watching_for_good = False

    def install(self, patches: Patches) -> None:
        if torch.version.cuda is not None:
            self._wrap_captures(patches)
            patches.on_undo(self._abandon)
            session.install_while_recording(self._wrap_replays)

    @guarded
    def watch_with_no_session(self) -> None:
        """For an annotated model, whose graphs a later `profile()` may replay."""
        if torch.version.cuda is not None and not self._is_watching_for_good:
            self._is_watching_for_good = True
            self._wrap_captures(Patches())
            session.before_start(self._abandon)

    def _wrap_captures(self, patches: Patches) -> None:
        def beginning(original: AnyFunction) -> AnyFunction:
            @runs_eagerly
            def capture_begin(graph: object, *args: Any, **kwargs: Any) -> Any:
                result = original(graph, *args, **kwargs)
                if not patches.is_undone:
                    self._begin(graph)
                return result

            return capture_begin

        patches.wrap(torch.cuda.CUDAGraph, "capture_begin", beginning)
        patches.before(torch.cuda.CUDAGraph, "capture_end", self._end)
        patches.before(torch.cuda.CUDAGraph, "reset", self._forget)

    def _wrap_replays(self, costly: Patches) -> None:
        """In the base class, which a program also reaches through a `replay` that it has kept."""
        original = torch._C._CUDAGraph.replay

        @runs_eagerly
        def replay(graph: Any) -> None:
            if not costly.is_undone:
                self._mark(graph)
            original(graph)

        costly.replace(torch._C._CUDAGraph, "replay", replay)

    @guarded
    def _mark(self, graph: object) -> None:
        _core.mark_replay(self._maps.get(graph))

    def _is_capturing(self, graph: object) -> bool:
        return self._capturing is not None and self._capturing[0]() is graph

    @guarded
    def _forget(self, graph: object) -> None:
        self._maps.pop(graph, None)
        if self._is_capturing(graph):
            self._abandon()

    @guarded
    def _begin(self, graph: object) -> None:
        if self._is_capturing(graph):  # both wrappers are there
            return
        self._abandon()
        self._maps.pop(graph, None)
        self.has_seen_any = True
        if (calls := _cuda_calls()) is None:
            return
        if session.sink is None and (session.is_running or not self._may_borrow_layers()):
            return
        if not (self._maps or session.is_recording):
            _core.forget_calls()  # of earlier captures, whose graphs are gone
        self._capturing = weakref.ref(graph), (patches := Patches())
        (self._borrow_layers if session.sink is None else session.follow_capture)(patches)
        _core.begin_capture_log(calls, torch.cuda.current_stream().cuda_stream)
        if (on_capture := self.thread.on_capture) is not None:
            on_capture()

    @staticmethod
    def _may_borrow_layers() -> bool:
        """Compiled code guards on the hook, and must not be compiled again within a capture."""
        return bool(registry.models()) and not (_core.nvtx_is_disabled() or _has_compiled_code())

    def _borrow_layers(self, patches: Patches) -> None:
        """Give annotated layers their ranges with no session, and build nothing for it."""
        patches.on_undo(lambda: _core.set_sink(None))
        _core.set_sink(_core.profiler_sink())
        registry.install(patches)
        patches.on_undo(lambda: _core.pause_layers(True))
        _core.pause_layers(False)
        if (autograd := extension.if_built()) is not None:
            patches.on_undo(autograd.stop_following_autograd)
            autograd.start_following_autograd()

    @guarded
    def _end(self, graph: object) -> None:
        if self._is_capturing(graph):
            if (found := _core.end_capture_log()) is not None:
                self._maps[graph] = found
            self._abandon()

    def _abandon(self) -> None:
        capturing, self._capturing = self._capturing, None
        if capturing is not None:
            _core.end_capture_log()
            capturing[1].undo()


captures = _Captures()
