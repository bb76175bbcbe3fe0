"""Annotates a script that `torch-nvtx profile` started, as soon as it has imported torch."""

import functools

from .._layers.adoption import Adoption
from .._layers.emit import emit_nvtx
from .._layers.filters import LayerFilter
from .._layers.registry import registry
from .._steps import loop, torch_wrappers
from .._steps.detector import StepDetector
from .._steps.window import window
from ..record._plan import Plan
from . import attach  # noqa: F401 (starts the session)
from .patches import Patches
from .session import session


def _follow(plan: Plan, patches: Patches) -> None:
    detector = StepDetector(plan)
    detector.save_status(0)
    loop.let_command_choose_steps(detector, patches)
    include, exclude = tuple(plan.include) or None, tuple(plan.exclude)
    layers = LayerFilter(include, exclude, plan.max_depth, by_class_name=True)
    registry.start_adopting(adoption := Adoption(layers, plan.shapes))
    patches.on_undo(lambda: registry.stop_adopting(adoption))
    torch_wrappers.install(detector, patches)
    if plan.ops:
        operators = emit_nvtx(record_shapes=plan.shapes, modules=False).__enter__()
        patches.on_undo(operators.__exit__)
    patches.at_exit(detector.at_exit)
    patches.on_undo(detector.at_exit)
    patches.after_fork(detector.after_fork)


def install() -> None:
    if (plan := Plan.from_environment()) is None:
        return
    session.add(functools.partial(_follow, plan))
    if session.sink is None:  # a rank that was not chosen, for which the others must not wait
        window.announce_to_peers()
