"""Warns of a range that stays open across an `await`.

A thread has one stack of ranges, and nothing tells us when a task pauses. So such a range takes in
whatever other tasks do meanwhile.
"""

import contextlib
import inspect
import sys
import traceback

from .. import _core
from .._errors import is_our_file, warn_without_raising
from .._session.guard import guarded
from .._session.patches import Patches


def _is_closed_by_a_coroutine() -> bool:
    """A range around `asyncio.run()` sees tasks switch too, and rightly holds them all."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        is_helper = is_our_file(code.co_filename) or code.co_filename == contextlib.__file__
        if not is_helper and not code.co_flags & inspect.CO_GENERATOR:
            return bool(code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))
    return False


@guarded
def _on_task_switch(message: bytes) -> None:
    if _is_closed_by_a_coroutine():
        warn_without_raising(
            "await",
            f"the range {message.decode(errors='replace')!r} was open across an await, so it also "
            "holds what other tasks did meanwhile. Use it as a decorator of the async function: "
            "it is then open only while that function runs.",
        )


def install(patches: Patches) -> None:
    _core.set_task_switch_listener(_on_task_switch)
    patches.on_undo(lambda: _core.set_task_switch_listener(None))
