"""Runs a command with annotation injected."""

import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import FrameType

from .._errors import Error
from ._backends import Launch
from ._plan import Plan

_STARTUP = Path(__file__).with_name("startup")


def _terminal_sends_signals() -> bool:
    """Whether Ctrl-C reaches the whole process group, and so the command, by itself."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def run(launch: Launch, plan: Plan) -> int:
    """Wait for the command, passing signals on. Return its exit code as a shell would."""
    environment = {**os.environ, **launch.environment, **plan.as_environment()}
    environment["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
    )
    try:
        # Descriptors that the shell opened for the command, as in <(...), stay open.
        process = subprocess.Popen(launch.command, env=environment, close_fds=False)
    except OSError as error:
        raise Error(f"{launch.command[0]} does not run: {error.strerror}") from error

    def pass_on(number: int, frame: FrameType | None) -> None:
        if number != signal.SIGINT or not _terminal_sends_signals():
            process.send_signal(number)

    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.callback(signal.signal, number, signal.signal(number, pass_on))
        code = process.wait()
    return 128 - code if code < 0 else code
