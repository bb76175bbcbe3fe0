"""Loads the autograd extension, which is the part that is built against the running torch."""

import functools
import importlib.util
from contextlib import suppress
from typing import Any, Protocol, cast

import torch  # noqa: F401 (loads the libraries that the extension links)

from .._errors import Error, warn_without_raising
from .._toolchain import build, cache


class Autograd(Protocol):
    """What csrc/python/autograd_module.cpp binds."""

    def connect(self) -> None: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def start_following_autograd(self) -> None: ...
    def stop_following_autograd(self) -> None: ...
    def surround_whole_nodes(self, is_wanted: bool, /) -> None: ...
    def start_annotating(self) -> None: ...
    def hear_record_function(self, is_wanted: bool, /) -> None: ...
    def start_signatures(self) -> int: ...
    def stop_signatures(self, handle: int, /) -> None: ...
    def start_listening_to_memory(self) -> None: ...
    def listen_to_this_thread(self) -> bool: ...
    def stop_listening_to_memory(self) -> None: ...
    def take_custom_signatures(self) -> list[str]: ...
    def hide_memory_listener(self, is_hidden: bool, /) -> None: ...
    def mark_memory_events(self, is_wanted: bool, /) -> None: ...
    def mark_holder(self, holder: int, tensors: list[Any], /) -> None: ...
    def mark_start(self, tensors: object, /) -> None: ...
    def mark_end(self, tensors: object, /) -> None: ...
    def describe_inputs(self, values: list[Any], /) -> str: ...
    def start_operator_ranges(self, record_shapes: bool, on_all_threads: bool, /) -> int: ...
    def stop_operator_ranges(self, handle: int, /) -> None: ...


@functools.cache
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


@functools.cache
def if_built() -> Autograd | None:
    """For a program that is not being profiled, and so must neither wait nor be warned."""
    with suppress(Error, OSError, ImportError):
        if cache.is_whole(build.library_path()):
            (module := load()).connect()
            return module
    return None


def start_or_warn() -> Autograd | None:
    try:
        module = load()
        module.connect()
        module.start()
    except Exception as error:
        cure = "Then check with `torch-nvtx build`."
        warn_without_raising(
            "build", f"only forward ranges will be recorded, because {error} {cure}"
        )
        return None
    return module
