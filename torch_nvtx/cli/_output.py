"""The options and the output that the commands share."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

from .. import report
from .._errors import Error
from .._files import write_whole
from ..report._analysis.views import VIEWS
from ..report._readers.files import traces_in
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


def add_view_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--view",
        choices=VIEWS,
        help="tree has every row; folded merges names that differ in numbers; flat and class rank "
        "by own time (default: the tree, and in a terminal with its repeated blocks folded)",
    )
    parser.add_argument("--top", type=whole_number(1), metavar="N", help="show the N largest rows")


def add_file_options(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    parser.add_argument("--format", choices=formats, help="default: by -o's suffix, else terminal")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: standard output"
    )
    parser.add_argument("-f", "--force", action="store_true", help="overwrite the output file")
    parser.add_argument("--kind", metavar="NAME", help="only steps of this kind, such as train")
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


def deliver(path: Path | None, format: str, write: Callable[[TextIO], None]) -> None:
    if path is None:
        if format != "terminal" and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write(sys.stdout)
        return
    text = io.StringIO()
    write(text)
    try:
        write_whole(path, text.getvalue().encode())
    except OSError as error:
        raise Error(f"{path}: {error.strerror}") from error


def read(paths: Sequence[Path], ops: bool, whole: bool, kind: str | None = None) -> report.Report:
    with progress_bar() as progress:
        return report.read(*paths, ops=ops, whole=whole, kind=kind, progress=progress)
