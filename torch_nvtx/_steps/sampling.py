"""Runs the sampler of csrc/sampler: lines while ranges are recorded, and slow steps all along."""

import gc
import itertools
import os
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

import torch

from .. import _core
from .._core import Owner
from .._errors import warn_without_raising
from .._session import metadata
from .._session.guard import guarded
from .._session.patches import Patches
from .._wire import facts
from ..record._plan import Plan, address_of_step_log

_PARTS_OF_TORCH = {
    "": Owner.TORCH,
    "utils/data/": Owner.DATA_LOADER,
    "distributed/": Owner.DISTRIBUTED,
    "distributed/checkpoint/": Owner.TORCH,
    **dict.fromkeys(
        ("nn/", "optim/", "autograd/", "amp/", "_dynamo/", "_inductor/", "_functorch/", "_ops.py"),
        Owner.MODEL,
    ),
}

_windows = itertools.count(1)


def folders() -> list[tuple[bytes, Owner]]:
    """Who owns the files whose paths begin so. A source is named by the rest of its path."""
    libraries = [each for each in sys.path if isinstance(each, str) and each.endswith("-packages")]
    found = [(f"{folder}/", Owner.LIBRARY) for folder in libraries]
    found.append((f"{sysconfig.get_path('stdlib')}/", Owner.STANDARD_LIBRARY))
    found += ((f"{Path(torch.__file__).parent}/{k}", v) for k, v in _PARTS_OF_TORCH.items())
    found.append((f"{Path(__file__).parents[1]}/", Owner.MODEL))
    # Inductor's kernels are Python files in its cache.
    cache = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    found.append((cache or f"{tempfile.gettempdir()}/torchinductor_", Owner.MODEL))
    with suppress(OSError):
        if (folder := Path.cwd()) != folder.parent:
            found.append((f"{folder}/", Owner.PROGRAM))
    return [(os.fsencode(prefix), owner) for prefix, owner in found]


def _warn(cause: str) -> None:
    warn_without_raising("lines", f"the profile lacks source lines, because {cause}.")


class Sampling:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._folders = plan, folders()
        self._runs_in: int | None = None  # the process
        self._median = 0  # as last stated

    def install(self, patches: Patches) -> None:
        patches.at_exit(self._stop)
        patches.on_undo(self._stop)

    @guarded
    def start(self) -> None:
        """Not before the process has steps, since most that a job starts have none."""
        if self._runs_in == os.getpid():
            return
        self._runs_in = os.getpid()
        if not _core.start_sampler(self._folders, address_of_step_log(self._plan)):
            _warn(
                "the system forbids process_vm_readv, or this Python's frames are not as expected"
            )
        if _core.on_collection not in gc.callbacks:
            gc.callbacks.append(_core.on_collection)
        _core.record_samples(not self._plan.is_windowed)

    def _stop(self) -> None:
        if _core.on_collection in gc.callbacks:
            gc.callbacks.remove(_core.on_collection)
        if _core.stop_sampler():
            _warn("the sampler has failed")

    def on_window_open(self) -> None:
        if self._plan.is_windowed:
            median = _core.time_steps_afresh() * self._plan.may_pause
            if median or self._median:
                metadata.state(facts.unprofiled_step(next(_windows), median))
            self._median = median
        _core.record_samples(True)

    def on_window_close(self) -> None:
        _core.record_samples(not self._plan.is_windowed)
        if self._plan.is_windowed:
            _core.time_steps_afresh()

    def on_limit(self) -> None:
        _core.record_samples(False)
