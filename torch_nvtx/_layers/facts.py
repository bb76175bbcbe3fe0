"""What a report says about a layer besides its figures: its size, and where it is written."""

import inspect
import linecache
import sys
from functools import lru_cache
from pathlib import Path
from types import CodeType

import torch
from torch import nn

from . import modules

_MOST_DECORATOR_LINES = 30


def parameter_count(module: nn.Module) -> int | None:
    """None for a lazy module that has not run yet, and where weights are not parameters."""
    weights = modules.parameters(module)
    is_lazy = any(issubclass(type(weight), nn.UninitializedParameter) for weight in weights)
    if is_lazy or modules.has_hidden_weights(module):
        return None
    tracing = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]  # or jit.trace records numel
    try:
        with torch._C.DisableTorchFunction():
            return sum(map(torch.Tensor.numel, weights))
    finally:
        torch._C._set_tracing_state(tracing)  # type: ignore[attr-defined]


def relative_path(path: Path) -> Path:
    """To its package's folder or the working one, so that a report shows no home folder."""
    libraries = [Path(entry) for entry in sys.path if str(entry).endswith("-packages")]
    folders = (folder for folder in (*libraries, Path.cwd()) if path.is_relative_to(folder))
    folder = next(folders, None)
    return (
        Path(path.name) if folder is None or folder == folder.parent else path.relative_to(folder)
    )


@lru_cache(maxsize=4096)
def _place_of(code: CodeType, file: str) -> str:
    lines = range(code.co_firstlineno, code.co_firstlineno + _MOST_DECORATOR_LINES)
    is_decorated = linecache.getline(file, lines[0]).lstrip().startswith("@")
    definitions = (n for n in lines if linecache.getline(file, n).lstrip().startswith("def "))
    line = next(definitions, lines[0]) if is_decorated else lines[0]
    return f"{relative_path(Path(file).absolute())}:{line}"


def source_of(kind: type) -> str | None:
    """The file and line of its `def forward`."""
    bases = (base for base in kind.__mro__ if base is not nn.Module)
    forward = next((vars(base)["forward"] for base in bases if "forward" in vars(base)), None)
    if not inspect.isfunction(forward):
        return None
    code = getattr(inspect.unwrap(forward), "__code__", None)
    return _place_of(code, code.co_filename) if isinstance(code, CodeType) else None
