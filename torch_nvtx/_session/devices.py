"""Waits for the GPUs' queued work, which a profiler would otherwise lose or misplace."""

import threading
from collections.abc import Callable
from contextlib import suppress

import torch

from .._errors import warn_without_raising
from .._wire import scopes

# A job that is ending may have a collective queued that will never finish.
_SECONDS_AT_THE_END = 10.0

# The CUDA graphs that are being captured, on any thread. A wait would spoil them.
captures: set[int] = set()


def in_use() -> list[int]:
    """A call on any other device would make a context there."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return [device for device in devices if torch._C._cuda_hasPrimaryContext(device)]  # type: ignore[attr-defined]


def run_on(device: int, action: Callable[[], None]) -> None:
    try:
        with torch.cuda.device(device):
            if not (captures or torch.cuda.is_current_stream_capturing()):
                action()
    except RuntimeError as error:
        warn_without_raising(
            "cuda", f"the capture window may be inexact, because CUDA reported: {error}"
        )


def _synchronize(devices: list[int]) -> None:
    for device in devices:
        run_on(device, torch.cuda.synchronize)


def _synchronize_or_give_up(devices: list[int]) -> None:
    waiter = threading.Thread(target=_synchronize, args=(devices,), daemon=True)
    with suppress(RuntimeError):  # some versions of Python start no thread while they exit
        waiter.start()
        waiter.join(_SECONDS_AT_THE_END)
        return
    _synchronize(devices)


def wait(is_terminated: bool = False) -> None:
    if not (devices := in_use()):
        return
    is_ending = is_terminated or not threading.main_thread().is_alive()
    scope = scopes.own_wait()  # so that a report does not take it for the program's
    scope.enter(0)
    try:
        (_synchronize_or_give_up if is_ending else _synchronize)(devices)
    finally:
        scope.leave(False)
