"""The torch-nvtx command. Only `build` and `doctor` import torch."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from .._errors import Error
from ._output import say

_COMMANDS = ("profile", "status", "trigger", "report", "what-if", "diff", "ncu", "doctor", "build")


def _parser(names: Sequence[str] = _COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torch-nvtx", description="Forward and backward time for every PyTorch layer."
    )
    parser.add_argument("--version", action="version", version=f"torch-nvtx {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in names:
        module = import_module(f"._{name.replace('-', '_')}", __name__)
        # An abbreviation that works today would stop working when an option is added.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    # Only the command that runs is imported, which is a tenth of a small report's time.
    options = _parser([*filter(_COMMANDS.__contains__, words[:1])] or _COMMANDS).parse_args(words)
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
