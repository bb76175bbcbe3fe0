"""What the readers of all formats share."""

import mmap
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .._match import Matcher
from .facts import Facts

MAX_EVENTS = 50_000_000

# Called with a description of the work and the fraction that is done.
OnProgress = Callable[[str, float], None]


@dataclass
class FileContents:
    """Where a reader puts what it finds in one file."""

    name: str
    matcher: Matcher
    advance: Callable[[float], None]
    facts: defaultdict[int, Facts] = field(default_factory=lambda: defaultdict(Facts))
    notes: list[str] = field(default_factory=list)
    from_recorder: bool = False
    device_name: str | None = None  # if all its GPUs are of one model


def mapped(path: Path) -> mmap.mmap:
    """The file's bytes, to search through without reading them all into memory."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
