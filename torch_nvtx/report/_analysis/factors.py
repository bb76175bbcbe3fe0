"""Finds what the names of `--faster` stand for."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from .._events import KERNEL_CLASSES


def names_of(name: str, module_class: str | None) -> list[str]:
    """As for `--include`: a layer's name with or without its first part, and its class."""
    return [name] if module_class is None else [name, name.partition(".")[2] or name, module_class]


def matches(pattern: str, names: Iterable[str]) -> bool:
    """The name of a class of kernel always means that class."""
    return pattern not in KERNEL_CLASSES and any(
        name == pattern or fnmatchcase(name, pattern) for name in names
    )


def of_rows(
    faster: Mapping[str, float], rows: Sequence[tuple[int | None, list[str]]]
) -> list[float]:
    """A row is its parent's place and its names. A pattern counts once, also for rows inside."""
    factors = [1.0] * len(rows)
    for pattern, factor in faster.items():
        inside: set[int | None] = set()
        for place, (parent, names) in enumerate(rows):
            if parent in inside or matches(pattern, names):
                inside.add(place)
                factors[place] *= factor
    return factors


def of_classes(faster: Mapping[str, float]) -> list[float]:
    return [faster.get(name, 1.0) for name in KERNEL_CLASSES]
