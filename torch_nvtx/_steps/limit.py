"""Ends a recording before it grows too large, and lets the job run on."""

from collections.abc import Callable

from .. import _core, _ranks
from .._session import devices
from .._session.guard import guarded
from .._session.patches import Patches
from .._session.session import session
from .._wire import scopes, verdicts
from ..record._allowance import MOST_EVENTS, allowance
from ..record._plan import Plan, Request
from .window import window

_ENDLESS = 2**60


class Limit:
    """C++ counts the events. Whichever process reaches its limit first tells all the others."""

    def __init__(
        self,
        plan: Plan,
        request: Request,
        has_steps: Callable[[], bool],
        on_end: Callable[[], None],
    ) -> None:
        self._plan, self._request = plan, request
        self._has_steps, self._on_end = has_steps, on_end
        self._is_chosen = plan.chooses_count
        self._left: tuple[int, int, int, int] | None = None  # soft events and bytes, then hard
        self._is_counting = False

    def install(self, patches: Patches) -> None:
        _core.set_limit_listener(self._on_limit)
        patches.on_undo(lambda: _core.set_limit_listener(None))
        patches.on_undo(self.stop)
        patches.after_fork(self._after_fork)
        if not self._plan.is_windowed:
            self.start()

    def _after_fork(self) -> None:
        was_counting, self._is_counting, self._left = self._is_counting, False, None
        if was_counting:
            self.start()

    def lift(self) -> None:
        """The script has chosen how many steps to record."""
        self._is_chosen, self._left = True, None

    def _full(self) -> tuple[int, int, int, int]:
        # The ranks may all write to one file system.
        ranks = _ranks.place().size or 1
        soft, hard = (int(min(n / ranks, _ENDLESS)) for n in allowance(self._plan, self._is_chosen))
        events = _ENDLESS if self._is_chosen else MOST_EVENTS
        return events, soft, 2 * events, hard

    def start(self) -> None:
        if self._plan.bytes_per_event is not None and not self._is_counting:
            left = self._left = self._left or self._full()
            self._is_counting = True
            _core.start_budget(left[:2], left[2:], self._plan.bytes_per_event)

    def stop(self) -> None:
        self._is_counting = False
        events, size = _core.stop_budget()
        if (left := self._left) is None or self._plan.on_demand:  # each trigger starts afresh
            self._left = None
        else:
            self._left = left[0] - events, left[1] - size, left[2] - events, left[3] - size

    @guarded
    def _on_limit(self) -> None:
        if not self._is_counting:
            return
        self._request.is_at_limit = True
        if not (_core.has_sink() and self._has_steps()):
            self.end()

    @property
    def is_reached(self) -> bool:
        """Ask between two steps."""
        return self._is_counting and self._request.is_at_limit

    def end(self) -> None:
        self.stop()
        devices.wait()
        scopes.mark_verdict(verdicts.LIMIT)
        if self._plan.on_demand:
            window.release_all()
            _core.set_sink(session.sink)
        else:
            window.end_for_good()
            _core.set_sink(None)
        self._on_end()
