"""Records what the report needs to count FLOPs and bytes."""

import sys

from .. import _core
from .._session import metadata
from .._session.guard import guarded
from .._session.patches import Patches
from .._session.session import session
from .._wire import facts


@guarded
def _state_users_counts() -> None:
    """The report may be made in another process, which does not know the script's formulas."""
    costs = sys.modules.get("torch_nvtx.report._costs.operators")
    for signature in session.autograd.take_custom_signatures() if session.autograd else ():
        flops = costs.count_by_users_formula(signature, costs.users_formulas) if costs else None
        if flops is not None:
            metadata.state(facts.flops(signature, flops))


def install(patches: Patches) -> None:
    def while_recording(costly: Patches) -> None:
        if (autograd := session.autograd) is not None:
            handle = autograd.start_signatures()
            _core.count_operators(True)
            costly.on_undo(lambda: autograd.stop_signatures(handle))
            costly.on_undo(lambda: _core.count_operators(False))
            costly.on_undo(_state_users_counts)

    session.install_while_recording(while_recording)
    patches.at_exit(_state_users_counts)
    patches.on_undo(_state_users_counts)
