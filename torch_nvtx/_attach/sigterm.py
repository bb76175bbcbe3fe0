"""Saves a recording before SIGTERM reaches the program, through csrc/python/termination.cpp."""

import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from .._session.guard import guarded
from .._session.patches import AnyFunction, Patches


class SigtermGuard:
    def __init__(self, save: Callable[[], None]) -> None:
        self._save, self._is_on = save, False

    def install(self, patches: Patches) -> None:
        def staying_in_front(original: AnyFunction) -> AnyFunction:
            def signal(*args: Any) -> Any:
                result = original(*args)
                if self._is_on:
                    self.turn(True)
                return result

            return signal

        patches.wrap(sys.modules["_signal"], "signal", staying_in_front)
        for when in (patches.at_exit, patches.after_fork, patches.on_undo):
            when(lambda: self.turn(False))

    @guarded
    def turn(self, is_on: bool) -> None:
        if is_on or self._is_on:
            _core.run_before_sigterm(self._save if is_on else None)
        self._is_on = is_on
