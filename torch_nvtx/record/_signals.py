"""Gets each signal that is meant for the job to the command, exactly once.

A terminal signals a whole process group, Slurm every process of a job, and `kill` one process. A
receiver cannot tell which it was. So two idle processes serve as witnesses, one in our process
group and one outside it, and what they did not receive either is ours to pass on.
"""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ._processes import command_under_nsys

# nsys answers these by ending the command and writing its report. The others would kill it.
_STOPPING = (signal.SIGINT, signal.SIGTERM)
_OTHERS = (
    *(signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
    *(signal.SIGXCPU, signal.SIGPWR, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)),
)

# A sender that goes through a job's processes one by one has this long to reach the witnesses.
_SENDING_SECONDS = 0.1


class _Witness:
    """A process that blocks all these signals, so that the kernel lists those that it was sent."""

    def __init__(self, command: Sequence[str], in_our_group: bool) -> None:
        # The command's words are there for `pkill -f`, which then picks the witness too.
        self._words = [sys.executable, "-I", "-S", "-c", "import os; os.read(0, 1)", *command]
        self._in_our_group = in_our_group
        self._start()

    def _start(self) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (*_STOPPING, *_OTHERS))
        try:
            self._process = subprocess.Popen(
                self._words, stdin=subprocess.PIPE, start_new_session=not self._in_our_group
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def take_received(self) -> set[int]:
        # A pending signal cannot be cleared from outside, so a new process takes over first.
        with self._process as old:
            self._start()
            found = re.search(rb"ShdPnd:\s*(\w+)", Path(f"/proc/{old.pid}/status").read_bytes())
            old.kill()
        pending = int(found[1], 16) if found else 0
        return {number for number in range(1, signal.NSIG) if pending >> (number - 1) & 1}

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


@contextmanager
def _handled(numbers: Sequence[int], handler: "signal._HANDLER") -> Iterator[None]:
    with ExitStack() as undo:
        for number in numbers:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, for the command too
                undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


def run_passing_signals(
    command: Sequence[str],
    environment: dict[str, str],
    is_nsys: bool,
    on_start: Callable[[int], None],
) -> int:
    """Run the command to its end, and return its exit code."""
    arrived: list[int] = []

    def pass_on(number: int, reached_our_group: bool) -> None:
        is_for_command = is_nsys and number not in _STOPPING
        target = command_under_nsys(process.pid) if is_for_command else process.pid
        with suppress(ProcessLookupError):
            is_ours_alone = is_nsys and number == signal.SIGTERM and not reached_our_group
            # As nsys would, but it loses its report if it gets the signal while it is stopped.
            if is_ours_alone and (job := command_under_nsys(process.pid)):
                os.killpg(job, number)
            elif target is not None and not reached_our_group:
                os.kill(target, number)
            elif target is not None and (group := os.getpgid(target)) != os.getpgrp():
                os.killpg(group, number)  # it has left our group, as `timeout` does

    with ExitStack() as undo:
        undo.enter_context(_handled((*_STOPPING, *_OTHERS), lambda n, _: arrived.append(n)))
        inside, outside = _Witness(command, True), _Witness(command, False)
        undo.callback(inside.close)
        undo.callback(outside.close)
        # nsys keeps ignoring them, and gives the command the usual dispositions.
        with _handled(_OTHERS if is_nsys else (), signal.SIG_IGN):
            # Descriptors that the shell opened for the command, as in <(...), stay open.
            process = subprocess.Popen(command, env=environment, close_fds=False)
        on_start(process.pid)
        while True:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(_SENDING_SECONDS)
            if arrived:
                time.sleep(_SENDING_SECONDS)
                to_group, to_all = inside.take_received(), outside.take_received()
                for number in [arrived.pop(0) for _ in range(len(arrived))]:
                    if number not in to_all:
                        pass_on(number, number in to_group)
