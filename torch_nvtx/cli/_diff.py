"""Compare two profiles, per layer and phase."""

import argparse
import math
from pathlib import Path

from ..report import Change, diff
from ..report._analysis.views import arranged
from ..report._renderers.render import write
from ..report._text import counted
from . import _output

_FORMATS = ("terminal", "json", "csv")


def _percent(text: str) -> float:
    try:
        if 0 <= (percent := float(text.removesuffix("%"))) < math.inf:
            return percent
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 5 or 2.5")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="A", help="the profile or JSON report before")
    parser.add_argument("after", type=Path, metavar="B", help="the one after")
    parser.add_argument(
        "--fail-above",
        type=_percent,
        metavar="PERCENT",
        help="exit with 1 if the step, or a row of at least 1%% of it, clearly grew by more",
    )
    _output.add_view_options(parser)
    _output.add_file_options(parser, _FORMATS)


def _describe(change: Change) -> str:
    what = f"{change.path[-1]} ({change.phase})" if change.path else "the whole step"
    return f"{what} of rank {change.rank}, by {change.percent:.1f}%"


def run(options: argparse.Namespace) -> int:
    paths = options.before, options.after
    _output.check_output(options, paths)
    reports = (_output.read([path], options.ops, options.whole) for path in paths)
    result = diff(*(arranged(report, options.view) for report in reports))
    format = _output.chosen_format(options, _FORMATS)
    _output.deliver(options.output, format, lambda out: write(result, out, format, top=options.top))
    grown = [] if options.fail_above is None else result.regressions(options.fail_above)
    if grown:
        worst = max(grown, key=lambda change: change.percent or 0)
        _output.say(
            f"{counted(len(grown), 'figure')} grew by more than {options.fail_above:g}%. "
            f"The most: {_describe(worst)}."
        )
    return 1 if grown else 0
