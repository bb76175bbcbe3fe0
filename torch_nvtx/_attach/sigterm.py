"""Saves a recording before SIGTERM reaches the program, through csrc/python/termination.cpp."""

import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from .._session.guard import guarded
from .._session.patches import AnyFunction, Patches

# The functions with which a program signals itself: where each is defined and where it is public,
# and the targets that include this process.
_SENDERS: list[tuple[str, str, object, Callable[[], list[tuple[int, ...]]]]] = [
    ("kill", "posix", os, lambda: [(os.getpid(),), (0,), (-os.getpgrp(),)]),
    ("killpg", "posix", os, lambda: [(os.getpgrp(),), (0,)]),
    ("raise_signal", "_signal", signal, lambda: [()]),
]


class SigtermGuard:
    def __init__(self, save: Callable[[], None]) -> None:
        self._save, self._is_on = save, False

    def install(self, patches: Patches) -> None:
        def staying_in_front(original: AnyFunction) -> AnyFunction:
            def set_handler(*args: Any) -> Any:
                result = original(*args)
                if self._is_on:
                    self.turn(True)
                return result

            return set_handler

        def saving_first(targets: Callable[[], list[Any]], original: AnyFunction) -> AnyFunction:
            def send(*args: Any) -> Any:
                if self._is_on and args in [(*each, signal.SIGTERM) for each in targets()]:
                    self._save_once()
                return original(*args)

            return send

        patches.wrap(sys.modules["_signal"], "signal", staying_in_front)
        for name, home, public, targets in _SENDERS:
            is_unchanged = getattr(public, name) is getattr(sys.modules[home], name)
            patches.wrap(sys.modules[home], name, functools.partial(saving_first, targets))
            if is_unchanged:  # in both places, so that it can still be pickled
                patches.replace(public, name, getattr(sys.modules[home], name))
        for when in (patches.at_exit, patches.after_fork, patches.on_undo):
            when(lambda: self.turn(False))

    @guarded
    def _save_once(self) -> None:
        try:
            self._save()
        finally:
            self.turn(False)

    @guarded
    def turn(self, is_on: bool) -> None:
        if is_on or self._is_on:
            _core.run_before_sigterm(self._save_once if is_on else None)
        self._is_on = is_on
