"""Finds out whether a profiler listens, and if so loads the torch-bound part."""

import ctypes
import importlib.util
import os
from typing import Any, Protocol, cast

import torch  # noqa: F401 (loads the libraries that the extension links)

from .. import _core
from .._errors import Error, warn_once
from .._toolchain import build
from . import metadata, ranks


class Autograd(Protocol):
    """What csrc/python/autograd_module.cpp binds."""

    def connect(self) -> None: ...
    def mark_start(self, tensors: object, /) -> None: ...
    def mark_end(self, tensors: object, /) -> None: ...
    def describe_inputs(self, values: list[Any], /) -> str: ...
    def start_operator_ranges(self, record_shapes: bool, /) -> int: ...
    def stop_operator_ranges(self, handle: int, /) -> None: ...


def load() -> Autograd:
    """Build the library if need be and import it. Raises Error."""
    path = build.build()
    spec = importlib.util.spec_from_file_location("torch_nvtx._autograd", path)
    assert spec is not None
    assert spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise Error(
            f"the autograd extension does not load: {error}. Delete {path.parent} to build it anew."
        ) from error
    return cast(Autograd, module)


def _connect() -> Autograd | None:
    metadata.state_process()
    ranks.mark_waits()
    try:
        module = load()
        module.connect()
    except (Error, ImportError) as error:
        cure = "Then check with `torch-nvtx build`."
        warn_once("build", f"only forward ranges will be recorded, because {error} {cure}")
        return None
    return module


# Users' extensions look torch_nvtx_api_v1 up among the global symbols.
ctypes.CDLL(_core.__file__, os.RTLD_GLOBAL | os.RTLD_NOLOAD)
if not ranks.is_chosen():
    _core.disable()

PROFILING = _core.tool_attached()

# Loaded now and not at the first range, which may be in C++ or in a capture window.
AUTOGRAD = _connect() if PROFILING else None
