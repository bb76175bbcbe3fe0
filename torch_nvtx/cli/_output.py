"""The options and the output that the commands share."""

import argparse
import io
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from .. import report
from .._errors import Error
from .._files import write_whole
from ..report import _workers
from ..report._analysis.views import VIEWS
from ..report._readers.files import expanded, traces_in
from ..report._renderers.columns import OPTIONAL
from ..report._renderers.render import write
from ..report._text import printable
from ._progress import progress_bar


def say(message: str) -> None:
    print(f"torch-nvtx: {printable(message)}", file=sys.stderr, flush=True)


def whole_number(lowest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or len(text) > 18 or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {lowest} up")
        return int(text)

    return parse


def rank_list(text: str) -> list[int]:
    return [whole_number(0)(part.strip()) for part in text.split(",")]


def _column_list(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in OPTIONAL]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(OPTIONAL)}")
    return names


def _rate(text: str) -> float:
    with suppress(ValueError):
        if 0 < (rate := float(text)) < math.inf:
            return rate
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add_view_options(parser, VIEWS)
    add = parser.add_argument
    add(
        "--columns",
        type=_column_list,
        default=[],
        metavar="A,B",
        help=f"more columns, among {', '.join(OPTIONAL)}",
    )
    add("--peak-tflops", type=_rate, metavar="X", help="the device's peak, if it is not known")
    add("--peak-gbps", type=_rate, metavar="Y", help="its memory's")


def print_table(
    result: report.Report, options: argparse.Namespace, ranks: Sequence[int] = ()
) -> None:
    write(result, sys.stdout, "terminal", options.view, options.top, ranks, columns=options.columns)
    sys.stdout.flush()


def add_view_options(parser: argparse.ArgumentParser, views: Sequence[str]) -> None:
    by_kernel = "; kernel is by class of kernel" if "kernel" in views else ""
    parser.add_argument(
        "--view",
        choices=views,
        help="tree has every row; folded merges names that differ in numbers; flat and class rank "
        f"by own time{by_kernel} (default: the tree, and in a terminal with its repeated blocks "
        "folded)",
    )
    parser.add_argument("--top", type=whole_number(1), metavar="N", help="show the N largest rows")


def add_step_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kind", metavar="NAME", help="only steps of this kind, such as train")
    parser.add_argument(
        "--step-range",
        metavar="PATTERN",
        help="take the rounds of these ranges as the steps, as in 'batch *'; '' looks for none",
    )


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--step", type=whole_number(0), metavar="N", help="only the step with this number"
    )
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="read the files on a running Dask cluster, whose workers see them at the same paths",
    )


def add_file_options(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    parser.add_argument("--format", choices=formats, help="default: by -o's suffix, else terminal")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: standard output"
    )
    parser.add_argument("-f", "--force", action="store_true", help="overwrite the output file")
    add_step_options(parser)
    parser.add_argument("--ops", action="store_true", help="show PyTorch's operator ranges as rows")
    parser.add_argument(
        "--whole", action="store_true", help="keep incomplete steps and all outside the window"
    )


def chosen_format(options: argparse.Namespace, formats: Sequence[str]) -> str:
    suffix = options.output.suffix.lower()[1:] if options.output else ""
    return options.format or (suffix if suffix in formats else "terminal")


def _traces_read_from(path: Path) -> list[Path]:
    return traces_in(path) if path.is_dir() else []


def check_output(options: argparse.Namespace, inputs: Sequence[Path]) -> None:
    """Fail before the long work, not after it."""
    path: Path | None = options.output
    if path is None or not path.is_file():
        return
    files = [file for given in inputs for file in (given, *_traces_read_from(given))]
    if any(file.exists() and path.samefile(file) for file in files):
        raise Error(f"{path} is an input, and inputs are never changed")
    if not options.force:
        raise Error(f"{path} exists. Choose another name, or overwrite it with --force.")


def deliver(path: Path | None, format: str, produce: Callable[[TextIO], None]) -> None:
    if path is None:
        if format != "terminal" and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        produce(sys.stdout)
        return
    text = io.StringIO()
    produce(text)
    try:
        write_whole(path, text.getvalue().encode())
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from error


@contextmanager
def workers(paths: Sequence[Path], options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """The arguments that say where files are read, and who is told of the progress."""
    address, count = getattr(options, "scheduler", None), len(expanded(paths)[0])
    pool = _workers.processes(count) if address is None else _workers.dask(address)
    with pool as executor, progress_bar() as progress:
        yield {"executor": executor, "progress": progress}


def read(paths: Sequence[Path], options: argparse.Namespace) -> report.Report:
    """With those of `report.read`'s options that the command has."""
    names = ("ops", "whole", "kind", "peak_tflops", "peak_gbps", "step", "step_range")
    given = {name: getattr(options, name) for name in names if name in options}
    with workers(paths, options) as more:
        return report.read(*paths, **given, **more)
