"""What the readers of all formats share."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from .._match import Matcher
from .facts import Facts

MAX_EVENTS = 50_000_000
BATCH = 20_000

# Called with a description of the work and the fraction that is done.
Progress = Callable[[str, float], None]


@dataclass
class Sink:
    """Takes one file's contents."""

    matcher: Matcher
    advance: Callable[[float], None]
    facts: defaultdict[int, Facts] = field(default_factory=lambda: defaultdict(Facts))
    notes: list[str] = field(default_factory=list)
    is_recorders: bool = False
