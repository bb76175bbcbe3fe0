"""Reads profiles into per-layer figures. It never imports torch."""

from .. import _aliases
from .._errors import Error
from ._analysis.compare import Change, Diff, diff
from ._costs.operators import register_flops
from ._model import Cell, Device, Finding, Kernel, Kind, Rank, Report, Row, Split
from ._readers.files import read
from ._renderers.render import render

__all__ = [
    "Cell",
    "Change",
    "Device",
    "Diff",
    "Error",
    "Finding",
    "Kernel",
    "Kind",
    "Rank",
    "Report",
    "Row",
    "Split",
    "diff",
    "read",
    "register_flops",
    "render",
]

_aliases.use_old_paths_in_pickles()
