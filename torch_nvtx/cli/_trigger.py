"""Record a window of a job that runs under `profile --on-demand`, and print its table."""

import argparse

from ..record import _triggers
from . import _output
from ._output import whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pid", type=whole_number(1), metavar="PID", help="the process of `torch-nvtx profile`")
    add("--steps", type=whole_number(1), metavar="N", help="default: that of `profile`, or 3")
    add(
        "--wait",
        type=whole_number(1),
        default=20,
        metavar="SECONDS",
        help="give up if the job takes no step for this long (default: 20, or more for slow steps)",
    )
    _output.add_table_options(parser)


def run(options: argparse.Namespace) -> int:
    path = _triggers.ask(options.pid, options.steps, options.wait)
    _output.print_table(_output.read([path], options), options)
    print(f"The profile is in {path}")
    return 0
