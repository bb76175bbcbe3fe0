"""Lets a CUDA graph's replay stand for the calls, backward and optimizers that it captured."""

import weakref
from collections.abc import Callable
from typing import Any

import torch

from .._compiler.state import compiler
from .._layers import call_hook
from .._session import devices
from .._session.guard import guarded
from .._session.patches import AnyFunction, Patches
from .._session.tracing import runs_eagerly
from . import events
from .found import FoundSteps
from .window import window


class CudaGraphs:
    def __init__(self, steps: FoundSteps) -> None:
        self._steps = steps
        self._capturing: list[events.Work] | None = None
        self._captured: weakref.WeakKeyDictionary[object, list[events.Work]]
        self._captured = weakref.WeakKeyDictionary()
        self.on_replay: Callable[[], object] = lambda: None

    def note(self, work: events.Work) -> None:
        """A replay is one step, so it keeps the first call, and each other kind of work once."""
        held = self._capturing
        if held is not None and work not in held and not (held and isinstance(work, events.Call)):
            held.append(work)

    @guarded
    def _begin_capture(self, graph: object) -> None:
        self._steps.counter.turn_off()
        window.start_recording()
        compiler.compilations += 1
        self._capturing = self._captured[graph] = []
        devices.captures.add(id(graph))

    @guarded
    def _end_capture(self, graph: object) -> None:
        compiler.compilations += 1
        self._capturing = None
        devices.captures.discard(id(graph))

    def _work_of(self, graph: object) -> list[events.Work]:
        """Nothing inside a module's call, where the replay is just how that module runs."""
        return self._captured.get(graph, []) if call_hook.outermost_watcher() else []

    @guarded
    def _before_replay(self, graph: object) -> None:
        if self._steps.counter.is_on() and self._captured.get(graph):
            self._steps.before_uncountable_work()
        for work in self._work_of(graph)[:1]:
            self._steps.on(work)
        self.on_replay()

    @guarded
    def _after_replay(self, graph: object) -> None:
        held = self._work_of(graph)
        for work in held[1:]:
            self._steps.on(work)
        if held:
            self._steps.on_done()

    def install(self, patches: Patches) -> None:
        def between(before: AnyFunction | None, after: AnyFunction | None) -> AnyFunction:
            def make(original: AnyFunction) -> AnyFunction:
                @runs_eagerly
                def wrapper(self: object, *args: Any, **kwargs: Any) -> Any:
                    if before is not None and not patches.is_undone:
                        before(self)
                    result = original(self, *args, **kwargs)
                    if after is not None and not patches.is_undone:
                        after(self)
                    return result

                return wrapper

            return make

        patches.on_undo(devices.captures.clear)
        graph = torch.cuda.CUDAGraph
        patches.wrap(graph, "capture_begin", between(self._begin_capture, None))
        patches.wrap(graph, "capture_end", between(self._end_capture, None))
        patches.wrap(graph, "replay", between(self._before_replay, self._after_replay))
