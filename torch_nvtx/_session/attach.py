"""Lists what a session installs, and starts one if the process was launched under a profiler."""

import os

from .. import _core
from .._compiler import attach as compiler
from .._layers.registry import registry
from .._ranges import tasks
from .._steps import loop
from .._steps.window import UNDER_NSYS, window
from . import collectives, metadata, ranks
from .session import session

__all__: list[str] = []

session.add(metadata.install)
session.add(collectives.install)
session.add(registry.install)
session.add(tasks.install)
session.add(compiler.install)
session.add(window.install, needs_sink=False)
session.add(loop.install, needs_sink=False)

# A profiler that traces CUDA alone does not show through NVTX.
_IS_WATCHED = _core.nvtx_sink() is not None or UNDER_NSYS or "CUDA_INJECTION64_PATH" in os.environ
if _IS_WATCHED and not _core.nvtx_is_disabled() and ranks.is_chosen():
    session.start(_core.nvtx_sink())
