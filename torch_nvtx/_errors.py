"""How torch_nvtx tells its user that something is wrong."""

import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path

_PACKAGE = f"{Path(__file__).parent}{os.sep}"
_warned: set[str] = set()


class Error(Exception):
    """A failure that the user can cure. The message names the cause and the next step."""


class EmptyProfile(Error):
    """A profile that is whole, and holds nothing to report."""


def is_our_file(path: str) -> bool:
    return path.startswith(_PACKAGE)


def warn_once(kind: str, message: str) -> None:
    """Warn about each kind of mistake once per process, at the user's own line."""
    if kind in _warned:
        return
    _warned.add(kind)
    level, frame = 1, sys._getframe()
    while frame.f_back and is_our_file(frame.f_code.co_filename):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"torch_nvtx: {message}", RuntimeWarning, stacklevel=level)


def warn_without_raising(kind: str, message: str) -> None:
    """For a warning that only a profiled run gets: `python -W error` must not fail on it."""
    try:
        warn_once(kind, message)
    except RuntimeWarning as warning:
        with suppress(OSError, ValueError):  # the program has closed standard error
            print(f"RuntimeWarning: {warning}", file=sys.stderr)
