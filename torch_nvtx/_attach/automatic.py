"""Finds a program's layers and steps by itself, for the command and for `profile()`."""

from .. import _core
from .._layers.adoption import Adoption
from .._layers.filters import LayerFilter
from .._layers.registry import registry
from .._session.patches import Patches
from .._session.session import session
from .._steps import loop, optimizers, torch_wrappers
from .._steps.choice import StepChoice
from .._steps.cuda_graphs import CudaGraphs
from .._steps.found import FoundSteps
from .._steps.hooks import Hooks
from . import flops, memory


def find_layers(layers: LayerFilter, record_shapes: bool, patches: Patches) -> None:
    registry.start_adopting(adoption := Adoption(layers, record_shapes))
    patches.on_undo(lambda: registry.stop_adopting(adoption))


def find_steps(choice: StepChoice, patches: Patches) -> None:
    """And record what the plan asks for in them."""
    choice.install(patches)
    steps = FoundSteps(choice)
    loop.let_command_choose_steps(steps, patches, choice.plan.chooses_steps)
    patches.on_undo(lambda: _core.set_close_listener(None))
    (graphs := CudaGraphs(steps)).install(patches)
    hooks = Hooks(steps, graphs, patches)
    torch_wrappers.install(hooks, patches)
    optimizers.install(hooks, steps, patches)
    patches.at_exit(steps.at_exit)
    patches.on_undo(steps.at_exit)
    patches.after_fork(steps.after_fork)
    if choice.plan.flops:
        flops.install(patches)
    if choice.plan.memory:
        memory.install(hooks, patches)


def mark_operators(record_shapes: bool, patches: Patches) -> None:
    def install(costly: Patches) -> None:
        if (autograd := session.autograd) is not None:
            handle = autograd.start_operator_ranges(record_shapes, True)
            costly.on_undo(lambda: autograd.stop_operator_ranges(handle))

    patches.replace(session, "has_operator_ranges", True)
    session.install_while_recording(install)
