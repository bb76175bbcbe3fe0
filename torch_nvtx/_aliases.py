"""Keeps the import paths that users' pickles name, wherever the code lives now.

New pickles name the same paths, so moving a file changes nothing that users store.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

# For each path in a pickle: the module that has the code today, and the names that pickles use.
_ALIASES = {
    "_decorate": ("_ranges.decorators", "_Resumptions _first_step"),
    "_emit": ("_layers.emit", "emit_nvtx"),
    "_events": ("_ranges.events", "is_profiling mark range_end range_pop range_push range_start"),
    "_instrument": ("_layers.instrument", "Handle _NOTHING_TO_REMOVE instrument"),
    "_markers": ("_ranges.markers", "Context NvtxEnd NvtxStart _NO_RANGE _Trace end start trace"),
    "_methods": ("_ranges.methods", "annotate_all_methods"),
    "_module": ("_layers.nvtx_module", "NvtxModule _Annotation"),
    "_ranges": ("_ranges.blocks", "Range _restore_v1 annotate range"),
    "_steps": ("_steps.manual", "Stepper capture steps"),
    "_traced": ("_ranges.traced", "TracedContext event same"),
    "report._diff": ("report._analysis.compare", "Change CostChange Diff diff"),
    "report._read": ("report._reading", "read"),
    "report._render": ("report._renderers.render", "render"),
}

# These two paths are real packages, whose __init__ calls `lookup_for`.
_PACKAGES = ("_ranges", "_steps")


def lookup_for(path: str) -> Callable[[str], object]:
    """The `__getattr__` of the module at an old path. It imports the code on first use."""
    home, names = _ALIASES[path.removeprefix("torch_nvtx.")]

    def lookup(name: str) -> object:
        if name not in names.split():
            raise AttributeError(f"module {path!r} has no attribute {name!r}")
        if not home.startswith("report."):
            import_module("torch_nvtx")._import_api()  # which also attaches to a profiler
        return getattr(import_module(f"torch_nvtx.{home}"), name)

    return lookup


def make_old_paths_importable() -> None:
    for old in _ALIASES.keys() - _PACKAGES:
        module = module_from_spec(ModuleSpec(f"torch_nvtx.{old}", None))
        # So that `inspect` finds the source of a class whose `__module__` is this one.
        module.__file__ = f"{Path(__file__).parent.joinpath(*_ALIASES[old][0].split('.'))}.py"
        vars(module)["__getattr__"] = lookup_for(module.__name__)
        sys.modules.setdefault(module.__name__, module)


def use_old_paths_in_pickles() -> None:
    """Pickle stores a function or class under its `__module__`. Call this after importing any."""
    for old, (home, names) in _ALIASES.items():
        for name in names.split():
            if callable(value := getattr(sys.modules.get(f"torch_nvtx.{home}"), name, None)):
                value.__module__ = f"torch_nvtx.{old}"
