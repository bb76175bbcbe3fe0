"""The ranges of a training framework's run, driven by its callbacks."""

from torch import nn

from .. import _arguments, _core
from .._attach import start  # noqa: F401 (starts the session under a profiler)
from .._layers.filters import Patterns, checked_filter
from .._layers.instrument import Handle, check_name, instrument
from .._session.guard import guarded
from .._steps import loop
from .._steps.manual import checked_choice
from .._wire import scopes, verdicts


class RunCallback:
    """What the callbacks share: their arguments, and the run that is under way."""

    def __init__(
        self,
        skip: int = 0,
        count: int | None = None,
        *,
        layers: bool = True,
        name: str | None = None,
        include: Patterns | None = None,
        exclude: Patterns | None = None,
        max_depth: int | None = None,
    ) -> None:
        self._choice = checked_choice(skip, count)
        check_name(name)
        layer_filter = checked_filter(include, exclude, max_depth)
        options = name, layer_filter.include, layer_filter.exclude, max_depth
        self._layer_options = options if _arguments.flag("layers", layers) else None
        self._run: Run | None = None

    def __getstate__(self) -> dict[str, object]:
        """A copy, as a spawned rank gets one, is in no run."""
        return {"_choice": self._choice, "_layer_options": self._layer_options, "_run": None}

    def _start_run(self, model: nn.Module) -> "Run":
        layers = None if self._layer_options is None else instrument(model, *self._layer_options)
        self._run = Run(loop.schedule_for_script("step", *self._choice), layers)
        return self._run

    def _end(self, name: str) -> None:
        if self._run is not None:
            self._run.end(name)


class Run:
    """Nested ranges. Ending one ends all inside it, so a skipped callback leaves nothing open."""

    def __init__(self, schedule: loop.Schedule, layers: Handle | None) -> None:
        self._loop, self._layers = loop.Loop("step", schedule), layers
        self._open: list[tuple[str, _core.Scope | None]] = []

    def is_in(self, name: str) -> bool:
        return any(name == other for other, _ in self._open)

    @guarded
    def begin(self, name: str, epoch: int | None = None) -> None:
        self.end("data")
        scope = scopes.part(name) if epoch is None else scopes.epoch(epoch)
        scope.enter(0)
        self._open.append((name, scope))

    @guarded
    def wait_for_data(self, leads_to_step: bool) -> None:
        """The wait lasts until the next range begins, or one around it ends."""
        if leads_to_step:
            self._loop.schedule.open_window_if_due()
        self.begin("data")

    @guarded
    def begin_step(self) -> None:
        if not self.is_in("step"):
            self.end("data")
            self._loop.begin_step()
            self._open.append(("step", None))

    @guarded
    def end(self, name: str) -> None:
        """End the innermost range of this name, if there is one."""
        while self.is_in(name):
            if self._pop(is_meant=self._open[-1][0] == name) == name:
                break

    @guarded
    def close(self) -> None:
        while self._open:
            self._pop(is_meant=False)
        self._loop.close()
        if self._layers is not None:
            self._layers.remove()

    def _pop(self, is_meant: bool) -> str:
        name, scope = self._open.pop()
        if scope is not None:
            scope.leave(False)
        else:
            self._loop.end_step(None if is_meant else verdicts.INTERRUPTED)
        return name
