"""Annotates a script that `torch-nvtx profile` started, as soon as it has imported torch."""

import atexit
import os

from .._compiler import attach  # noqa: F401 (_compile installs itself)
from .._layers.emit import emit_nvtx
from .._layers.filters import Selection
from .._layers.registry import Adoption, registry
from .._steps import loop
from .._steps import torch_wrappers as patches
from .._steps.detector import Command
from .._steps.window import window
from ..record._plan import Plan
from . import extension


def install() -> None:
    plan = Plan.from_environment()
    if plan is None:
        return
    if not extension.PROFILING:
        window.expect()
        return
    command = loop.command = Command(plan)
    command.report(0)
    include, exclude = tuple(plan.include) or None, tuple(plan.exclude)
    selection = Selection(include, exclude, plan.max_depth, by_class_name=True)
    registry.start_adopting(Adoption(selection, plan.shapes))
    patches.install(command)
    if plan.ops:
        emit_nvtx(record_shapes=plan.shapes, modules=False).__enter__()
    atexit.register(command.at_exit)
    os.register_at_fork(after_in_child=command.after_fork)
