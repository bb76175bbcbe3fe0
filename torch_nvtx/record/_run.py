"""Runs a command with annotation injected."""

import os
from collections.abc import Callable
from pathlib import Path

from .._errors import Error
from ._backends import Launch
from ._plan import Plan
from ._signals import run_passing_signals

_STARTUP = Path(__file__).with_name("startup")


def run(launch: Launch, plan: Plan, on_start: Callable[[int], None]) -> int:
    """Wait for the command. Return its exit code as a shell would. `on_start` gets its pid."""
    environment = {**os.environ, **launch.environment, **plan.as_environment()}
    environment["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
    )
    try:
        code = run_passing_signals(launch.command, environment, launch.is_nsys, on_start)
    except OSError as error:
        raise Error(f"{launch.command[0]} does not run: {error.strerror}") from error
    return 128 - code if code < 0 else code
