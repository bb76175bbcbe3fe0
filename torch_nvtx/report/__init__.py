"""Reads profiles into per-layer figures. It never imports torch."""

from .. import _aliases
from .._errors import Error
from ._analysis.compare import Change, Diff, diff
from ._costs.operators import register_flops
from ._model import (
    PRESENTERS,
    Cell,
    Device,
    Finding,
    Kernel,
    Kind,
    Prediction,
    Rank,
    Report,
    Row,
    Split,
)
from ._reading import read
from ._renderers import answer, csv_table, notebook
from ._renderers.render import render
from ._tables import Events, events
from ._what_if import what_if

__all__ = [
    "Cell",
    "Change",
    "Device",
    "Diff",
    "Error",
    "Events",
    "Finding",
    "Kernel",
    "Kind",
    "Prediction",
    "Rank",
    "Report",
    "Row",
    "Split",
    "diff",
    "events",
    "read",
    "register_flops",
    "render",
    "what_if",
]

PRESENTERS["prediction"] = lambda found: "\n".join(answer.of_prediction(found))
PRESENTERS.update(text=render, notebook=notebook.mime_bundle, records=csv_table.records)
_aliases.use_old_paths_in_pickles()
