"""What the readers of all formats share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..._wire.facts import Gap
from .._events import Profile

MAX_EVENTS = 50_000_000

# Called with a description of the work and the fraction that is done.
OnProgress = Callable[[str, float], None]


@dataclass
class FileContents:
    """Where a reader puts what it finds in one file."""

    name: str  # without its folder, since notes go into reports that are shared
    profile: Profile
    advance: Callable[[float], None]
    format: str = ""
    notes: list[str] = field(default_factory=list)
    gaps: set[Gap] = field(default_factory=set)
    may_lack_ranges: bool = False  # as nsys says of any process that outlives its recording
    device_name: str | None = None  # if all its GPUs are of one model
    # These three are from the top level of a torch.profiler trace.
    rank: int | None = None
    rank_count: int | None = None
    host: bytes = b""  # a hash, which only tells machines apart
