"""Marks each recompilation with its duration and the guard that failed."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch._dynamo import callback, convert_frame
from torch._guards import CompileContext

from .. import _core
from .._layers.facts import relative_path
from .._session.guard import attempt
from .._session.patches import AnyFunction, Patches
from .._wire import scopes

_MOST_KEPT = 256


def _described(reasons: list[str], frame: Any) -> str:
    """Dynamo's reason is "0/1: GUARD  # the code, with its absolute path"."""
    guard = re.sub(r"^\S*\d/\d\S*: ", "", reasons[0]) if reasons else ""
    file = str(relative_path(Path(frame.f_code.co_filename).absolute()))
    source = "" if file.startswith("torch/") else f"{file}:{frame.f_code.co_firstlineno}"
    guard = re.split(r"  #|\n", guard)[0].strip()[:200]
    return f"{source.replace('|', '?')}|{guard}"


def install(patches: Patches) -> None:
    # By compile id, since a graph's backward is compiled only when it first runs.
    causes: dict[str, str] = {}

    def noting_cause(original: AnyFunction) -> AnyFunction:
        def find_reasons(entries: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
            reasons = original(entries, frame, *args, **kwargs)
            with attempt():
                causes[str(CompileContext.current_compile_id())] = _described(reasons, frame)
                if len(causes) > _MOST_KEPT:
                    del causes[next(iter(causes))]
            return reasons

        return find_reasons

    def timing(original: AnyFunction) -> AnyFunction:
        @contextmanager
        def install_callbacks(self: object, trigger: Any, compile_id: str) -> Iterator[None]:
            began = time.monotonic_ns()
            with original(self, trigger, compile_id):
                yield
            with attempt():
                if not patches.is_undone and (cause := causes.get(compile_id)) is not None:
                    length = time.monotonic_ns() - began
                    _core.add_recompilation(length)
                    scopes.mark_recompilation(cause, length, trigger.name == "DYNAMO")

        return install_callbacks

    if hasattr(convert_frame, "get_and_maybe_log_recompilation_reasons"):
        patches.wrap(convert_frame, "get_and_maybe_log_recompilation_reasons", noting_cause)
        patches.wrap(callback.CompilationCallbackHandler, "install_callbacks", timing)
