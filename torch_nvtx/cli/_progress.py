"""Shows on standard error how far a long read has come."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..report._readers.source import OnProgress
from ..report._text import printable

# Work that is over sooner than this shows no progress.
_QUIET_SECONDS = 2.0


def _start_showing(undo: ExitStack) -> OnProgress:
    """A bar on a terminal, and a line for each stage elsewhere."""
    if not sys.stderr.isatty():
        shown = set()

        def print_stage(what: str, done: float) -> None:
            if what not in shown:
                shown.add(what)
                print(what, file=sys.stderr, flush=True)

        return print_stage

    from rich.console import Console  # slow to import, and a quick read needs none of it
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = undo.enter_context(bar).add_task("")
    return lambda what, done: bar.update(task, description=what, completed=100 * done)


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    show: OnProgress | None = None
    latest = "Reading", 0.0

    def update(what: str, done: float) -> None:
        nonlocal latest
        latest = what, done
        if show is not None:
            show(f"torch-nvtx: {printable(what)}", done)

    def start() -> None:
        nonlocal show
        show = _start_showing(undo)
        update(*latest)

    with ExitStack() as undo:
        # A timer, because nsys's export reports nothing until it is over.
        timer = threading.Timer(_QUIET_SECONDS, start)
        timer.start()
        try:
            yield update
        finally:
            timer.cancel()
            timer.join()
