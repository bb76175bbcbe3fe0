"""Compile the autograd extension for the installed torch now, and not at its first use."""

import argparse

from .._toolchain import build


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> int:
    library = build.build()
    from .._session import extension  # imports torch

    extension.load()
    print(library)
    return 0
