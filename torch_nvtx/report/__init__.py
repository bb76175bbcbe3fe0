"""Reads profiles into per-layer figures. It never imports torch."""

from .. import _aliases
from .._errors import Error
from ._analysis.compare import Change, Diff, diff
from ._model import Cell, Device, Kernel, Kind, Rank, Report, Row, Split
from ._readers.files import read
from ._renderers.render import render

__all__ = [
    "Cell",
    "Change",
    "Device",
    "Diff",
    "Error",
    "Kernel",
    "Kind",
    "Rank",
    "Report",
    "Row",
    "Split",
    "diff",
    "read",
    "render",
]

_aliases.use_old_paths_in_pickles()
