"""The torch-nvtx command. Only `build` and `doctor` import torch."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from .. import __version__
from .._errors import Error
from . import _build, _diff, _doctor, _ncu, _profile, _report, _trigger
from ._output import say


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torch-nvtx", description="Forward and backward time for every PyTorch layer."
    )
    parser.add_argument("--version", action="version", version=f"torch-nvtx {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (_profile, _trigger, _report, _diff, _ncu, _doctor, _build):
        name = module.__name__.rpartition("._")[2]
        # An abbreviation that works today would stop working when an option is added.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code: int = options.run(options)
        sys.stdout.flush()
    except Error as error:
        say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `| head`; Python would try to flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return code
