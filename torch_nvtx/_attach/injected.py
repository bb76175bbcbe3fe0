"""Annotates a script that `torch-nvtx profile` started, as soon as it has imported torch."""

import functools
from pathlib import Path

from .. import _ranks
from .._layers.filters import LayerFilter
from .._session.patches import Patches
from .._session.session import session
from .._steps.choice import StepChoice
from .._steps.window import window
from ..record._plan import JobStatus, Plan, Request
from . import automatic, start
from .torch_profiler import TorchRecorder


def _follow(plan: Plan, patches: Patches) -> None:
    choice = StepChoice(plan)
    if (folder := plan.trace_folder) is not None:
        request = Request.of(plan)
        recorder = TorchRecorder(
            lambda: Path(f"{folder}.{request.number}" if request.number else folder), choice.status
        )
        recorder.install(patches)
        window.record_with(recorder, patches, is_windowed=plan.is_windowed)
    patches.replace(window, "has_recording_range", plan.records_graph_captures)
    include, exclude = tuple(plan.include) or None, tuple(plan.exclude)
    layers = LayerFilter(include, exclude, plan.max_depth, by_class_name=True)
    automatic.find_layers(layers, plan.shapes, patches)
    automatic.find_steps(choice, patches)
    if plan.ops:
        automatic.mark_operators(plan.shapes, patches)


def _say_whether_chosen(plan: Plan) -> None:
    JobStatus.of_this_process(plan).is_left_out = not _ranks.is_chosen()


def install() -> None:
    if (plan := Plan.from_environment()) is None:
        return
    session.add(functools.partial(_follow, plan))
    _say_whether_chosen(plan)
    if plan.chooses_ranks:
        start.after_joining_a_group(lambda: _say_whether_chosen(plan))
    if session.sink is None:  # the other ranks must not wait for this one
        window.announce_to_peers()
