"""Say what a step would take after a change."""

import argparse
from contextlib import suppress
from pathlib import Path

from .. import report
from .._errors import Error
from ..report._renderers import answer, json_text
from ..report._text import printable
from ..report._what_if import WITHOUT, is_factor
from . import _output


def _name_and_factor(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    with suppress(ValueError):
        if name.strip() and is_factor(factor := float(number.strip().removesuffix("x"))):
            return name.strip(), factor
    raise argparse.ArgumentTypeError(
        f"{text!r} is not NAME=FACTOR with a factor above 0, as in attention=3"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="PROFILE", help="as for report, but no JSON report")
    add(
        "--faster",
        action="append",
        default=[],
        type=_name_and_factor,
        metavar="NAME=FACTOR",
        help="a layer, range, class or class of kernel becomes this many times as fast",
    )
    add(
        "--without",
        action="append",
        default=[],
        choices=WITHOUT,
        metavar="CAUSE",
        help=f"one of {', '.join(WITHOUT)} takes no time",
    )
    add("--format", choices=("terminal", "json"), default="terminal")
    _output.add_step_options(parser)
    _output.add_reading_options(parser)


def run(options: argparse.Namespace) -> int:
    if len(faster := dict(options.faster)) < len(options.faster):
        raise Error("--faster has one name twice")
    steps = {name: getattr(options, name) for name in ("kind", "step", "step_range")}
    with _output.workers(options.files, options) as more:
        found = report.what_if(
            *options.files, faster=faster, without=options.without, **steps, **more
        )
    if options.format == "json":
        print(json_text.dumps(found), end="")
    else:
        print(*map(printable, answer.of_prediction(found)), sep="\n")
    return 0
