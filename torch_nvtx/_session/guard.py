"""Keeps errors of ours out of the user's program.

All our code that the program did not call itself runs under one of these two: hooks, wrappers and
callbacks. The program's own code must never run under them.
"""

import functools
import itertools
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import ParamSpec, TypeVar

from .._errors import is_our_file, warn_without_raising
from .tracing import is_tracing, never_compiled_alone

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _came_from_a_signal_handler(error: Exception) -> bool:
    """A handler runs wherever the main thread is, and what it raises is meant for the program."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = [getattr(handler, "__code__", None) for handler in handlers]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, frame in itertools.pairwise(frames):
        if frame.f_code in codes:
            return True
        # It may be no function, or have unset itself. But it got the frame that it broke into.
        values = list(frame.f_locals.values())
        values += [item for value in values if type(value) is tuple for item in value]
        if not is_our_file(frame.f_code.co_filename) and any(value is caller for value in values):
            return True
    return False


@never_compiled_alone
def _is_absorbed(error: BaseException | None) -> bool:
    """Warn of the error and return True, unless it is the program's own."""
    if not isinstance(error, Exception):  # such as KeyboardInterrupt
        return False
    with suppress(RecursionError):
        if _came_from_a_signal_handler(error):
            return False
        frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
        warn_without_raising(
            "internal error",
            "some ranges may be missing, because of an error that was kept from the program: "
            f"{traceback.format_exception_only(error)[-1].strip()} "
            f"({frame.f_code.co_filename}:{line}).",
        )
    return True


class attempt:
    """A block whose error becomes one warning."""

    @never_compiled_alone
    def __enter__(self) -> None:
        pass

    @never_compiled_alone
    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        return _is_absorbed(error)


def finalizer(function: Callable[Parameters, object]) -> Callable[Parameters, None]:
    """For what runs as an object dies. It is left out once Python shuts down, which may have set
    this package's globals to None by then, as it does where dill has kept its modules alive."""
    is_finalizing = sys.is_finalizing

    @functools.wraps(function)
    @never_compiled_alone
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        if not is_finalizing():
            function(*args, **kwargs)

    return call


def guarded(function: Callable[Parameters, Result]) -> Callable[Parameters, Result | None]:
    """The same for a function, which then returns None. Compiled code leaves it out altogether."""
    is_traced, is_finalizing = is_tracing, sys.is_finalizing  # see `finalizer`

    @functools.wraps(function)
    @never_compiled_alone
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result | None:
        if is_traced() or is_finalizing():
            return None
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if not _is_absorbed(error):
                raise
            return None

    return call
