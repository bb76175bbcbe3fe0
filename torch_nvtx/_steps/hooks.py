"""What happens around the calls that torch_wrappers.py wraps: a range, and word to the detector.

Each `end_…` gets what its `begin_…` returned.
"""

import functools
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import nn

from .. import _core
from .._layers import call_hook, modules
from .._session.frames import in_backward
from .._session.guard import guarded
from .._session.patches import Patches
from .._session.tracing import never_compiled_alone
from .._wire import scopes
from . import calls, events
from .cuda_graphs import CudaGraphs
from .found import FoundSteps
from .loop import LoopRange
from .turns import Turns, first_weights, groups_of
from .window import window

# All the optimizers that hooks step during one backward pass count as this one.
_IN_BACKWARD = events.Optimizer("in backward", "in backward")
_BACKWARD, _PREPARATION = events.Backward(), events.Preparation()
_optimizer_step = functools.lru_cache(maxsize=64)(events.Optimizer)


@dataclass(slots=True)
class _Stepping:
    """An optimizer's step that is under way."""

    optimizer: events.Optimizer
    range: LoopRange | None  # None inside backward. It pauses while a closure runs the model.
    has_closure: bool = False
    has_run_backward: bool = False


class _Thread(threading.local):
    stepping: _Stepping | None = None
    is_in_model = False  # the outermost call that began last is that of a model
    has_gradients = False  # a backward pass has run since the last optimizer did


def _describe_wait(loader_or_iterator: object) -> events.Data:
    attributes = object.__getattribute__(loader_or_iterator, "__dict__")
    return events.Data(id(attributes.get("_dataset", attributes.get("dataset"))))


class Observer(Protocol):
    def after_window_opens(self) -> None: ...
    def before_replay(self) -> None: ...
    def before_call(self, model: nn.Module) -> None: ...
    def after_backward(self) -> None: ...
    def after_optimizer(self, optimizer: object) -> None: ...


class Hooks:
    def __init__(self, steps: FoundSteps, graphs: CudaGraphs, patches: Patches) -> None:
        self._steps, self._graphs, self._patches = steps, graphs, patches
        self._thread = _Thread()
        self._observer: Observer | None = None
        self.turns = Turns()
        self._in_backward = scopes.part("optimizer")
        self.counter = steps.counter
        self.counter.on_change = self._watch_calls
        self._has_stepped_in_backward = False  # on a GPU, that happens on another thread
        self.closure_runs_backward: dict[Hashable, bool] = {}  # by optimizer, the last time
        # A notebook may hold optimizers that have nothing to do with what runs now.
        self.weights_of_earlier_optimizers: set[int] = set()
        self._models_with_no_optimizer: set[str] = set()

    def observe(self, observer: Observer) -> None:
        self._observer, self._graphs.on_replay = observer, observer.before_replay
        self._patches.replace(window, "after_open", observer.after_window_opens)

    def _look_for_optimizer(self, module: nn.Module, call: events.Call) -> None:
        """The job trains if a model that one of those holds is called as for training."""
        if not call.has_grad or call.is_eval_mode or call.model in self._models_with_no_optimizer:
            return
        if self.weights_of_earlier_optimizers.isdisjoint(map(id, modules.parameters(module))):
            self._models_with_no_optimizer.add(call.model)
        else:
            self._note_training()

    def _note_training(self, is_stepping: bool = False) -> None:
        if self.weights_of_earlier_optimizers:
            self.weights_of_earlier_optimizers.clear()
            self._steps.on_optimizer_made(is_in_loop=True, is_stepping=is_stepping)

    def _is_off(self) -> bool:
        return self._patches.is_undone or in_backward()

    def _begin(self, work: events.Work, module: object = None) -> None:
        self._graphs.note(work, module)
        self._steps.on(work)

    def _pause_optimizer(self) -> None:
        if (stepping := self._thread.stepping) is not None and stepping.range is not None:
            stepping.range.close()

    def _watch_calls(self, is_wanted: bool) -> None:
        self._thread.has_gradients = False  # which nothing keeps track of meanwhile
        if not self._patches.is_undone:
            _core.watch_layers(self.on_call if is_wanted else None)

    @never_compiled_alone
    def on_call(
        self, module: nn.Module, args: Sequence[object] | None, kwargs: Mapping[str, object]
    ) -> None:
        counter = self.counter
        if args is None:
            counter.after_work() if counter.is_counting else self._end_call()
        elif not (counter.is_counting and counter.count(id(module))):
            self._begin_call(module, args, kwargs)

    @guarded
    def _begin_call(
        self, module: nn.Module, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        is_model = not in_backward() and calls.is_model(module) and not _core.is_open("data")
        self._thread.is_in_model = is_model
        if not is_model:
            self._steps.note_module(id(module), is_step=False)
            return
        self._pause_optimizer()
        call = calls.describe(module, args, kwargs)
        if call.layer is None:
            self._steps.note_module(id(module), is_step=True)
        if self.weights_of_earlier_optimizers:
            self._look_for_optimizer(module, call)
        self._begin(call, module)
        if self._observer is not None:
            self._observer.before_call(module)

    @guarded
    def _end_call(self) -> None:
        if self._thread.is_in_model:
            self._steps.on_done()

    @guarded
    def begin_range(self, name: str, args: Sequence[object]) -> LoopRange | None:
        """For `data`, `zero_grad` and `clip_grad`."""
        if self._is_off():
            return None
        if call_hook.outermost_watcher() is not None and not _core.is_open("data"):
            self._steps.on(_describe_wait(args[0]) if name == "data" else _PREPARATION)
        return LoopRange(name).open()

    @guarded
    def end_range(self, opened: LoopRange | None) -> None:
        if opened is not None:
            opened.close()

    @guarded
    def begin_backward(self, accumulates_gradients: bool) -> LoopRange | None:
        if self._is_off():
            return None
        # In training, or inside a layer, torch.autograd.grad only serves the work around it.
        if not accumulates_gradients and (
            self._steps.job.trains or not call_hook.outermost_watcher()
        ):
            return None
        self._pause_optimizer()
        self._has_stepped_in_backward = False
        self._begin(_BACKWARD)
        return LoopRange("backward").open()

    @guarded
    def end_backward(self, backward: LoopRange | None, has_returned: bool) -> None:
        if backward is None:
            return
        backward.close()
        if self._observer is not None:
            self._observer.after_backward()
        thread = self._thread
        thread.has_gradients = True
        if has_returned:
            if self._has_stepped_in_backward:
                self._begin(_IN_BACKWARD)
            self._steps.on_done()
        if (stepping := thread.stepping) is not None and stepping.range is not None:
            stepping.has_run_backward = True
            if not _core.is_open("backward"):  # else the script marks these parts itself
                stepping.range.open()

    @guarded
    def begin_step(self, optimizer: object, closure: Any) -> _Stepping | None:
        thread = self._thread
        if self._patches.is_undone or thread.stepping is not None:
            return None
        if in_backward():
            self._has_stepped_in_backward = True
            self._in_backward.enter(0)
            thread.stepping = _Stepping(_IN_BACKWARD, None)
            return thread.stepping
        has_closure = callable(closure) and not modules.is_module(closure)
        groups, first = len(groups_of(optimizer)), first_weights(optimizer)
        turn = self.turns.of(optimizer, first, thread.has_gradients or has_closure)
        work = _optimizer_step(id(optimizer), turn, groups, first)
        range_ = LoopRange("optimizer")
        self._note_training(is_stepping=True)
        if has_closure:  # its calls of the model come first, and tell which step this is
            self._steps.on(_PREPARATION)
        else:
            self._begin(work)
        # If the closure runs backward, the range opens after that.
        runs_backward = self.closure_runs_backward.get(work.identity, not thread.has_gradients)
        if not (has_closure and runs_backward):
            range_.open()
        thread.stepping = _Stepping(work, range_, has_closure)
        return thread.stepping

    @guarded
    def end_step(self, stepping: _Stepping | None, optimizer: object, has_returned: bool) -> None:
        if stepping is None:
            return
        self._thread.stepping, self._thread.has_gradients = None, False
        if stepping.range is None:
            self._in_backward.leave(False)
            return
        stepping.range.close()
        if self._observer is not None:
            self._observer.after_optimizer(optimizer)
        if stepping.has_closure:
            self.closure_runs_backward[stepping.optimizer.identity] = stepping.has_run_backward
        if has_returned:
            if stepping.has_closure:
                self._begin(stepping.optimizer)
            self._steps.on_done()
