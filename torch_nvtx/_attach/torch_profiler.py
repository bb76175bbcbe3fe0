"""Runs torch.profiler for our ranges, and keeps out of the way of the program's own."""

import gc
import os
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._C import _profiler
from torch.autograd import profiler as autograd_profiler

from .. import _core
from .._errors import warn_without_raising
from .._session import metadata
from .._session.guard import attempt, guarded
from .._session.patches import AnyFunction, Patches
from .._session.session import session
from ..record._plan import JobStatus


def programs_profiler_is_on() -> bool:
    """Also while it warms up, which only its object shows."""
    if autograd_profiler._is_profiler_enabled or torch._C._autograd._profiler_enabled():
        return True
    if "ProfilerStep" not in autograd_profiler.KinetoStepTracker._step_dict:
        return False
    kind = autograd_profiler.profile
    found = (vars(each) for each in gc.get_referrers(kind) if type(each) is kind)
    return any(each.get("entered") and not each.get("profiling_start_time_ns") for each in found)


def around_programs_profiler(
    patches: Patches,
    names: tuple[str, ...],
    before: Callable[[], object] = lambda: None,
    after: Callable[[], object] = lambda: None,
) -> None:
    """Wrap the private functions through which each of torch's profilers starts and stops."""

    def make(original: AnyFunction) -> AnyFunction:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if patches.is_undone:
                return original(*args, **kwargs)
            with attempt():
                before()
            result = original(*args, **kwargs)
            with attempt():
                after()
            return result

        return wrapper

    for name in names:
        patches.wrap(autograd_profiler, name, make)


def annotate_programs_profiler(patches: Patches) -> None:
    """Send ranges to each profiler that the program runs, from now on."""
    if (autograd := session.autograd) is None:
        return

    def stop() -> None:
        metadata.state_all()
        autograd.stop_annotating()

    around_programs_profiler(patches, ("_enable_profiler",), after=autograd.start_annotating)
    around_programs_profiler(patches, ("_disable_profiler",), before=stop)
    autograd.surround_whole_nodes(True)
    patches.on_undo(lambda: autograd.surround_whole_nodes(False))
    patches.on_undo(stop)
    if autograd_profiler._is_profiler_enabled:
        autograd.start_annotating()


class TorchRecorder:
    """Records our ranges and the GPU's work, and no operators. Each run becomes one file."""

    def __init__(self, folder: Callable[[], Path], status: JobStatus) -> None:
        self._folder, self._status = folder, status
        self._target: Path | None = None  # while it runs
        self._token, self._runs = secrets.token_hex(8), 0
        self._is_inherited = False
        self.why_not: str | None = None

    def install(self, patches: Patches) -> None:
        around_programs_profiler(
            patches, ("_prepare_profiler", "_enable_profiler"), before=self._make_way
        )
        patches.after_fork(self._after_fork)
        patches.at_exit(self.stop)
        patches.on_undo(self.stop)

    def _after_fork(self) -> None:
        self._is_inherited |= self._target is not None
        self._target, self._token = None, secrets.token_hex(8)

    def _give_up(self, reason: str) -> None:
        self.why_not, self._status.recorder_gave_up = reason, True
        warn_without_raising("torch.profiler", reason)

    def _make_way(self) -> None:
        if self._target is not None:
            self.stop()
            self._give_up(
                "the recording ended early, because the program started a torch.profiler of its "
                "own. To have the layers in that one's trace, use torch_nvtx.emit_to_profiler()."
            )

    @guarded
    def start(self) -> None:
        if self._target is not None or session.autograd is None:
            return
        if self._is_inherited:
            self._give_up("a process that was forked while torch.profiler ran cannot be recorded.")
            return
        if programs_profiler_is_on():
            self._give_up(
                "nothing is recorded, because the program's own torch.profiler is running. "
                "To have the layers in its trace, use torch_nvtx.emit_to_profiler()."
            )
            return
        activities = {_profiler.ProfilerActivity.CPU}
        if torch.cuda.is_available():
            activities.add(_profiler.ProfilerActivity.CUDA)
        # Work finds its range by the time of its launch, so it needs no id of torch's.
        extras = _profiler._ExperimentalConfig(
            profile_all_threads=True, disable_external_correlation=True
        )
        config = _profiler.ProfilerConfig(_profiler.ProfilerState.KINETO, *[False] * 5, extras)  # type: ignore[call-arg,arg-type]
        # The public profiler has no way to leave the operators out, which are most of its cost.
        torch.autograd._prepare_profiler(config, activities)  # type: ignore[attr-defined]
        session.autograd.hide_memory_listener(True)
        try:
            torch.autograd._enable_profiler(config, activities, {_profiler.RecordScope.USER_SCOPE})  # type: ignore[attr-defined,call-arg]
        finally:
            session.autograd.hide_memory_listener(False)
        self._runs += 1
        self._target = self._folder() / f"torch_nvtx-{os.getpid()}-{self._token}-{self._runs}.json"
        session.autograd.start_annotating()

    @guarded
    def stop(self) -> None:
        target, self._target = self._target, None
        if target is None or session.autograd is None:
            return
        metadata.state_all()
        _core.profiler_sink().state_fact(f"recorded in {self._token}")
        session.autograd.stop_annotating()
        result = torch.autograd._disable_profiler()  # type: ignore[attr-defined]
        try:
            _save(result, target)
        except OSError as error:
            self._give_up(f"the trace could not be saved in {target.parent}: {error.strerror}.")


def _save(result: Any, target: Path) -> None:
    from ..report._readers.torch_trace import copy_without_secrets  # not needed before now

    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
        raw, clean = Path(folder, "raw.json"), Path(folder, "clean.json")
        result.save(str(raw))
        with clean.open("wb") as out:
            copy_without_secrets(raw, out)
        clean.replace(target)
