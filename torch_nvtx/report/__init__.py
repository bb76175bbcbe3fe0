"""Reads profiles into per-layer figures. It never imports torch."""

from .. import _aliases
from .._errors import Error
from ._analysis.compare import Change, Diff, diff
from ._model import Cell, Kernel, Rank, Report, Row
from ._readers.files import read
from ._renderers.render import render

__all__ = [
    "Cell",
    "Change",
    "Diff",
    "Error",
    "Kernel",
    "Rank",
    "Report",
    "Row",
    "diff",
    "read",
    "render",
]

_aliases.use_old_paths_in_pickles()
