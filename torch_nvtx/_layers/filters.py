"""Which of a model's layers get ranges."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from .. import _arguments
from .._ranges.markers import NvtxEnd, NvtxStart

Pattern = str | type[nn.Module]
Patterns = Pattern | Iterable[Pattern]


def _checked_patterns(name: str, value: object) -> tuple[Pattern, ...]:
    expected = "a name pattern, an nn.Module class, or a list of these"
    is_many = isinstance(value, Iterable) and not isinstance(value, str | type | nn.Module)
    patterns: tuple[Any, ...] = tuple(value) if is_many else (value,)  # type: ignore[arg-type]
    for pattern in patterns:
        is_class = isinstance(pattern, type) and issubclass(pattern, nn.Module)
        if not (is_class or isinstance(pattern, str)):
            _arguments.reject(name, pattern, expected)
    return patterns


def is_marker(module: nn.Module) -> bool:
    """Such a module's range outlasts its call, so it must get no other."""
    return issubclass(type(module), NvtxStart | NvtxEnd)


@dataclass(frozen=True)
class LayerFilter:
    include: tuple[Pattern, ...] | None = None
    exclude: tuple[Pattern, ...] = ()
    max_depth: int | None = None
    by_class_name: bool = False  # a command line cannot hold classes

    def name_of(
        self, module: nn.Module, root: str, path: tuple[str, ...], depth: int
    ) -> str | None:
        """The layer's range name, or None if it gets no range."""
        if self.max_depth is not None and depth > self.max_depth:
            return None
        name = ".".join((root, *path))
        names = [name, ".".join(path)]
        if self.by_class_name:
            names += [kind.__name__ for kind in type(module).__mro__[:-2]]

        def matches(pattern: Pattern) -> bool:
            if isinstance(pattern, str):
                return any(fnmatchcase(candidate, pattern) for candidate in names)
            return issubclass(type(module), pattern)

        included = self.include is None or any(map(matches, self.include))
        return name if included and not any(map(matches, self.exclude)) else None


def checked_filter(include: object, exclude: object, max_depth: object) -> LayerFilter:
    return LayerFilter(
        None if include is None else _checked_patterns("include", include),
        () if exclude is None else _checked_patterns("exclude", exclude),
        None if max_depth is None else _arguments.integer("max_depth", max_depth, 0),
    )
