"""Every PyTorch layer's forward and backward in NVIDIA Nsight Systems."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from . import _aliases
from ._import_hook import when_imported

if TYPE_CHECKING:
    from ._attach.in_process import emit_to_profiler, profile
    from ._layers.emit import emit_nvtx
    from ._layers.instrument import instrument
    from ._layers.nvtx_module import NvtxModule
    from ._ranges.blocks import annotate, range
    from ._ranges.events import is_profiling, mark, range_end, range_pop, range_push, range_start
    from ._ranges.markers import NvtxEnd, NvtxStart, end, start, trace
    from ._ranges.methods import REGISTRY, annotate_all_methods
    from ._steps.manual import Stepper, capture, steps

__version__ = "0.1.0"

__all__ = [
    "REGISTRY",
    "NvtxEnd",
    "NvtxModule",
    "NvtxStart",
    "Stepper",
    "annotate",
    "annotate_all_methods",
    "capture",
    "emit_nvtx",
    "emit_to_profiler",
    "end",
    "get_include",
    "instrument",
    "is_profiling",
    "mark",
    "profile",
    "range",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
    "start",
    "steps",
    "trace",
]

_MODULES = (
    "_layers.emit",
    "_layers.instrument",
    "_layers.nvtx_module",
    "_ranges.blocks",
    "_ranges.events",
    "_ranges.markers",
    "_ranges.methods",
    "_steps.manual",
    "_attach.start",
    "_attach.in_process",
)

_aliases.make_old_paths_importable()


def get_include() -> str:
    """The folder of the C++ headers, for the include path of your own extension."""
    from ._toolchain.build import source_folder

    return str(source_folder() / "include")


def _import_api() -> None:
    import_module("torch")  # first, since under `torch-nvtx profile` that imports our modules
    if find_spec("._core", __name__) is None:
        raise ImportError(
            f"the compiled parts of torch_nvtx are not in {__path__[0]}. "
            "In a checkout, run `pip install -e .`, or work from another folder."
        )
    for name in _MODULES:
        module = vars(import_module(f".{name}", __name__))
        globals().update({public: module[public] for public in module["__all__"]})
    _aliases.use_old_paths_in_pickles()


def _import_api_after_torch() -> None:
    """Unless one of our modules is importing torch, which the API would find half there."""
    ours = (module for name, module in list(sys.modules.items()) if name.startswith(f"{__name__}."))
    if not any(getattr(module.__spec__, "_initializing", False) for module in ours):
        _import_api()


if not TYPE_CHECKING:
    # The API imports torch, which the command line and the report must not.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _import_api()
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    # Under a profiler, everything must be in place before anything is compiled.
    if "NVTX_INJECTION64_PATH" in os.environ:
        when_imported("torch", _import_api_after_torch)
