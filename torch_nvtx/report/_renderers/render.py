"""Chooses what to show of a report, and in which format."""

import io
from collections.abc import Sequence
from typing import TextIO

from .._analysis import views
from .._analysis.compare import Diff
from .._model import Report
from .._readers import json_report
from . import csv_table

FORMATS = ("terminal", "json", "csv", "html")

# Wide enough that a file or a pipe gets no wrapped names.
_FILE_WIDTH = 260


def write(
    result: Report | Diff,
    out: TextIO,
    format: str,
    view: str = "tree",
    top: int | None = None,
    ranks: Sequence[int] = (),
    kernels: int = 0,
) -> None:
    """Like `render`, but a terminal gets its own width and colours."""
    allowed = FORMATS if isinstance(result, Report) else FORMATS[:3]
    if format not in allowed:
        raise ValueError(f"format must be one of {', '.join(allowed)}, not {format!r}")
    if top is not None and top < 1:
        raise ValueError(f"top must be at least 1, not {top}")
    if isinstance(result, Report):
        result = views.arranged(views.of_ranks(result, ranks) if ranks else result, view)
        if top is None and format == "terminal":
            top = 20 if views.is_flat(result.view) else 250
        if top is not None:
            result = views.largest(result, top)

    if format == "json":
        out.write(json_report.dumps(result))
    elif format == "csv":
        out.write(
            csv_table.report(result) if isinstance(result, Report) else csv_table.diff(result)
        )
    elif format == "html" and isinstance(result, Report):
        from . import html_page  # like rich below: slow to import, and often not needed

        out.write(html_page.page(result))
    else:
        from rich.console import Console

        from . import terminal

        console = Console(file=out, width=None if out.isatty() else _FILE_WIDTH, highlight=False)
        if isinstance(result, Report):
            parts = terminal.report(result, kernels, every_rank=bool(ranks))
        else:
            parts = terminal.diff(result, top or 20)
        with console.capture() as captured:
            for part in parts:
                console.print(part)
        out.write("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


def render(
    result: Report | Diff,
    format: str = "terminal",
    *,
    view: str = "tree",
    top: int | None = None,
    ranks: Sequence[int] = (),
    kernels: int = 0,
) -> str:
    """A report or a comparison as text. The arguments are the options of `torch-nvtx report`."""
    out = io.StringIO()
    write(result, out, format, view, top, ranks, kernels)
    return out.getvalue()
