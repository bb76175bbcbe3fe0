"""Annotates a script that `torch-nvtx profile` started, as soon as it has imported torch."""

import functools

from .. import _core
from .._layers.adoption import Adoption
from .._layers.emit import emit_nvtx
from .._layers.filters import LayerFilter
from .._layers.registry import registry
from .._steps import loop, torch_wrappers
from .._steps.choice import StepChoice
from .._steps.cuda_graphs import CudaGraphs
from .._steps.found import FoundSteps
from .._steps.hooks import Hooks
from .._steps.window import window
from ..record._plan import JobStatus, Plan
from . import (
    attach,  # noqa: F401 (starts the session)
    ranks,
)
from .patches import Patches
from .session import session


def _follow(plan: Plan, patches: Patches) -> None:
    choice = StepChoice(plan)
    choice.save_status(0)
    steps = FoundSteps(choice)
    loop.let_command_choose_steps(steps, patches)
    patches.replace(window, "has_recording_range", plan.records_graph_captures)
    patches.on_undo(lambda: _core.set_close_listener(None))
    include, exclude = tuple(plan.include) or None, tuple(plan.exclude)
    layers = LayerFilter(include, exclude, plan.max_depth, by_class_name=True)
    registry.start_adopting(adoption := Adoption(layers, plan.shapes))
    patches.on_undo(lambda: registry.stop_adopting(adoption))
    (graphs := CudaGraphs(steps)).install(patches)
    torch_wrappers.install(Hooks(steps, graphs, patches), steps, patches)
    if plan.ops:
        operators = emit_nvtx(record_shapes=plan.shapes, modules=False).__enter__()
        patches.on_undo(operators.__exit__)
    patches.at_exit(steps.at_exit)
    patches.on_undo(steps.at_exit)
    patches.after_fork(steps.after_fork)


def install() -> None:
    if (plan := Plan.from_environment()) is None:
        return
    session.add(functools.partial(_follow, plan))
    if session.sink is None:  # a rank that was not chosen, for which the others must not wait
        window.announce_to_peers()
        JobStatus(is_chosen=ranks.is_chosen()).save(plan)
