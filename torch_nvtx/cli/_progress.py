"""Shows on standard error how far a long read has come."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..report._readers.source import OnProgress
from ..report._text import printable

# Work that is over sooner than this shows no progress.
_QUIET_SECONDS = 2.0


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    """A bar on a terminal, and a line for each stage elsewhere."""
    from rich.console import Console  # slow to import, and only `report` and `diff` need it
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task, is_shown = bar.add_task(""), threading.Event()

    def show() -> None:
        is_shown.set()
        if console.is_terminal:
            bar.start()
        else:
            console.out(bar.tasks[0].description, highlight=False)

    def update(what: str, done: float) -> None:
        description = f"torch-nvtx: {printable(what)}"
        is_new_stage = description != bar.tasks[0].description
        bar.update(task, description=description, completed=100 * done)
        if is_new_stage and is_shown.is_set():
            show()

    # A timer, because nsys's export reports nothing until it is over.
    timer = threading.Timer(_QUIET_SECONDS, show)
    timer.start()
    try:
        yield update
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
