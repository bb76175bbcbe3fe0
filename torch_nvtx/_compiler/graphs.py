"""Runs a compiled graph inside the ranges of the layers and blocks that were inlined into it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch

from .. import _core
from .._layers import call_hook, modules
from .._layers.captures import captures
from .._session.frames import Variables
from .._session.guard import guarded
from .._session.patches import AnyFunction
from .._session.session import session
from .._session.tracing import never_compiled_alone
from .._wire import scopes

_KEY = "torch_nvtx"


@dataclass(frozen=True)
class Site:
    """A layer's call or a user's range in a graph.

    One graph may serve twelve equal blocks, so a site holds the way from the frame's variables to
    its module or its Scope. `expression` is Python over `L`, `G` and `known`. `as_traced` is the
    same with no variable, and gives what was there during tracing.
    """

    parent: int
    expression: str
    as_traced: str


def _compiled(
    expressions: Sequence[str], scope: dict[str, Any]
) -> Callable[[Any], tuple[Any, ...]]:
    source = f"lambda L: ({''.join(f'{expression}, ' for expression in expressions)})"
    function: Callable[[Any], tuple[Any, ...]] = eval(source, scope)
    return function


class Graph:
    """Stands in for what Dynamo's backend returned."""

    def __init__(
        self,
        compiled: Callable[..., Any],
        sites: Sequence[Site],
        shared: int,
        scope: dict[str, Any],
        code: CodeType,
        marks_sites: bool,
    ) -> None:
        self._compiled, self._shared, self._marks_sites = compiled, shared, marks_sites
        self._parents = tuple(site.parent for site in sites)
        self._find = _compiled([site.expression for site in sites], scope)
        self._as_traced = _compiled([site.as_traced for site in sites], scope)
        self._globals, self._name = scope["G"], code.co_name
        self._whole = scopes.whole_graph(code.co_name)

    def as_function(self) -> Callable[..., Any]:
        @never_compiled_alone
        def run_in_ranges(*args: Any, **kwargs: Any) -> Any:
            # A graph's modules are never called, so the watcher hears of the first from here.
            watcher = call_hook.outermost_watcher()
            is_wanted = session.is_recording or watcher is not None
            if not (is_wanted or captures.has_seen_any):
                return self._compiled(*args, **kwargs)
            prepared = self._prepare(sys._getframe(1)) if is_wanted else None
            if prepared is None:
                return run_paused(args, kwargs)
            call, model = prepared
            if watcher is None or model is None:
                return run(call, args, kwargs)
            watcher(model, args, kwargs)
            is_recording = session.is_recording  # the watcher may have opened the window
            _core.set_inside_call(True)  # the graph and its branches are modules too
            try:
                outputs = run(call, args, kwargs) if is_recording else run_paused(args, kwargs)
            finally:
                _core.set_inside_call(False)
            watcher(model, None, kwargs)
            return outputs

        @never_compiled_alone
        def run_paused(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            """With no ranges, unless Inductor turns out to capture a CUDA graph in this call."""
            if not (captures.has_seen_any and self._marks_sites):
                return self._compiled(*args, **kwargs)
            frame = sys._getframe(2)
            calls: list[_core.GraphCall] = []

            def begin_late() -> None:
                if not calls and (prepared := self._prepare(frame)) is not None:
                    calls.append(prepared[0])
                    calls[0].begin(False)

            thread, first_node = captures.thread, torch._C._autograd._get_sequence_nr()
            outer, thread.on_capture = thread.on_capture, begin_late
            try:
                outputs = self._compiled(*args, **kwargs)
            finally:
                thread.on_capture = outer
                if calls:
                    _core.end_graph_call(True)
            if calls:
                _hand_to_backward(calls[0], outputs, first_node)
            return outputs

        @never_compiled_alone
        def run(call: _core.GraphCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            is_opaque = not self._marks_sites and (
                not self._parents or call.has_ranges_from(self._shared)
            )
            first_node, failed = torch._C._autograd._get_sequence_nr(), True
            call.begin(False)
            if is_opaque:
                self._whole.enter(0)
            try:
                outputs = self._compiled(*args, **kwargs)
                failed = False
            finally:
                if is_opaque:
                    self._whole.leave(failed)
                _core.end_graph_call(failed)
            if self._marks_sites and torch._C._autograd._get_sequence_nr() != first_node:
                _hand_to_backward(call, outputs, first_node)
            return outputs

        return run_in_ranges

    @guarded
    def _prepare(self, frame: FrameType) -> tuple[_core.GraphCall, torch.nn.Module | None]:
        """This call's sites, and the first module among them."""
        items = self._items(frame)
        model = next(filter(modules.is_module, items), None)
        return _core.GraphCall(self._parents, items, self._shared), model

    def _items(self, frame: FrameType | None) -> tuple[Any, ...]:
        for _ in range(4):  # Dynamo has wrappers of its own between its frame and ours
            if frame is None:
                break
            if frame.f_globals is self._globals and frame.f_code.co_name == self._name:
                try:
                    return self._find(Variables(frame))
                except (AttributeError, LookupError, TypeError):  # a variable is gone by now
                    break
            frame = frame.f_back
        return self._as_traced(None)


@guarded
def _hand_to_backward(call: _core.GraphCall, outputs: Any, first_node: int) -> None:
    """Put the call on its backward nodes, so that it lives exactly as long as they do."""
    values = outputs if isinstance(outputs, list | tuple) else [outputs]
    with torch._C.DisableTorchFunctionSubclass():
        waiting = [value.grad_fn for value in values if isinstance(value, torch.Tensor)]
    seen: set[Any] = set()
    while waiting:
        node: Any = waiting.pop()
        number = -1 if node is None or node in seen else node._sequence_nr()
        if not first_node <= number < 2**63:
            continue
        seen.add(node)
        if "CompiledFunction" in node.name():
            node.metadata[_KEY] = call
        if number > first_node:  # a view of an output, or one of the graphs that DDP splits into
            waiting += [following for following, _ in node.next_functions]


def in_sites(original: AnyFunction) -> AnyFunction:
    """Wrap the call of Inductor's generated code, which moves from site to site."""

    def run_generated(graph: object, *args: Any, **kwargs: Any) -> Any:
        if not (session.is_recording or captures.has_seen_any):
            return original(graph, *args, **kwargs)
        is_backward = bool(getattr(graph, "fx_kwargs", {}).get("is_backward"))
        node: Any = torch._C._current_autograd_node() if is_backward else None
        call = None if node is None else node.metadata.get(_KEY)
        if is_backward:
            (call or _NO_SITES).begin(True)
        try:
            return original(graph, *args, **kwargs)
        finally:
            if is_backward:
                _core.end_graph_call(False)
            else:
                _core.leave_sites()

    return run_generated


_NO_SITES = _core.GraphCall((), (), 0)
