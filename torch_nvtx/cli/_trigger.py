"""Record a window of a job that runs under `profile --on-demand`, and print its table."""

import argparse
import sys

from ..record import _triggers
from ..report._renderers.render import write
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
    _output.add_view_options(parser)


def run(options: argparse.Namespace) -> int:
    path = _triggers.ask(options.pid, options.steps, options.wait)
    write(_output.read([path], False, False), sys.stdout, "terminal", options.view, options.top)
    print(f"The profile is in {path}")
    return 0
