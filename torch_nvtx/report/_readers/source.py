"""What the readers of all formats share."""

import mmap
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..._wire.facts import Facts
from .._match import Matcher

MAX_EVENTS = 50_000_000

# Called with a description of the work and the fraction that is done.
OnProgress = Callable[[str, float], None]


@dataclass
class FileContents:
    """Where a reader puts what it finds in one file."""

    name: str  # without its folder, since notes go into reports that are shared
    matcher: Matcher
    advance: Callable[[float], None]
    facts: defaultdict[int, Facts] = field(default_factory=lambda: defaultdict(Facts))
    notes: list[str] = field(default_factory=list)
    may_lack_ranges: bool = False  # as nsys says of any process that outlives its recording
    from_recorder: bool = False
    device_name: str | None = None  # if all its GPUs are of one model

    def take_facts(self) -> None:
        for process, text in self.matcher.take_facts():
            self.facts[process].add(text.decode(errors="replace"))


def mapped(path: Path) -> mmap.mmap:
    """The file's bytes, to search through without reading them all into memory."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
