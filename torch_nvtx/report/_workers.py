"""Where files are read: on this machine's cores, through the user's executor, or on Dask."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from .._errors import Error

_Result = TypeVar("_Result")

# Fewer files than this are read sooner than processes start.
_FILES_WORTH_PROCESSES = 8
_DASK_SECONDS = 10


def _cores() -> int:
    return len(os.sched_getaffinity(0))


def run_all(
    tasks: Sequence[Callable[[], _Result]],
    executor: Executor | None,
    on_done: Callable[[_Result], None],
) -> list[_Result]:
    """Their results in order. Without an executor on threads, which are safe in any program."""
    with ExitStack() as stack:
        pool = executor or stack.enter_context(ThreadPoolExecutor(_cores()))
        futures = []
        for task in tasks:
            futures.append(future := pool.submit(task))
            stack.callback(future.cancel)
        for future in as_completed(futures):
            on_done(future.result())
        return [future.result() for future in futures]


@contextmanager
def processes(file_count: int) -> Iterator[Executor | None]:
    """For the command, whose main module may be imported again. Threads would share the GIL."""
    if file_count < _FILES_WORTH_PROCESSES or _cores() == 1:
        yield None
        return
    import multiprocessing
    import signal
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # Ctrl-C reaches every worker, and only the command is to answer it.
    pool = ProcessPoolExecutor(
        min(_cores(), file_count),
        multiprocessing.get_context("spawn"),
        signal.signal,
        (signal.SIGINT, signal.SIG_IGN),
    )
    try:
        with pool:
            yield pool
    except BrokenProcessPool as error:
        raise Error(
            "a process that was reading a file was killed, perhaps for want of memory. To read "
            "fewer at once, give the command fewer cores, as with `taskset -c 0-3`."
        ) from error


@contextmanager
def dask(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise Error("--scheduler needs Dask: pip install distributed") from error
    try:
        client = Client(address, timeout=_DASK_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_DASK_SECONDS)
        except TimeoutError as error:
            raise Error(f"the Dask scheduler at {address} has no workers") from error
        yield client.get_executor(pure=False)
