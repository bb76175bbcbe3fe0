"""Puts the peak of a rank's memory into its records."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._wire.facts import Gap
from .._events import RankEvents
from .._model import MemoryHolders, Rank, Row

if TYPE_CHECKING:
    from .._events import MemoryPeak

_NO_MEMORY = {Gap.MEMORY_AFTER_OTHER_PROFILER, Gap.MEMORY_IN_GRAPHS, Gap.MEMORY_OF_OTHER_ALLOCATOR}


def _refusal(events: RankEvents, everything: RankEvents) -> "MemoryPeak | None":
    """The moment that memory ran out, from `everything`, which numbers its rows differently."""
    peak = everything.memory(None)
    if peak is None or not peak["refused"]:
        return None
    known = {row[:3]: index for index, row in enumerate(events.rows())}
    nearest: dict[int | None, int | None] = {None: None}
    for index, (parent, domain, name, *_) in enumerate(everything.rows()):
        nearest[index] = known.get((nearest[parent], domain, name), nearest[parent])
    by_row: Counter[int] = Counter()
    for index, count in peak["by_row"].items():
        if (row := nearest[index]) is not None:
            by_row[row] += count
    peak["row"], peak["by_row"] = nearest[peak["row"]], by_row
    peak["levels"] = [(time, level, nearest[row]) for time, level, row in peak["levels"]]
    return peak


def peaks_by_kind(
    events: RankEvents, everything: RankEvents | None, gaps: set[Gap]
) -> "dict[int | None, MemoryPeak]":
    """Under None is that of all kinds together.

    A step that ran out of memory is left out as incomplete, but its peak is the one to show. So
    `everything` has the same events with no step left out.
    """
    if gaps & _NO_MEMORY:  # a part of the allocations would give wrong sums
        return {}
    kinds = (None, *range(len(events.kinds())))
    peaks = {kind: peak for kind in kinds if (peak := events.memory(kind)) is not None}
    is_shown = None in peaks and peaks[None]["refused"]
    if everything is not None and not is_shown and (refusal := _refusal(events, everything)):
        ran_there = (kind for row, _, kind in events.cells() if row == refusal["row"])
        peaks[None] = peaks[min(ran_there, default=0)] = refusal
    for peak in peaks.values() if Gap.MEMORY_HOLDERS in gaps else ():
        peak["held"] = None
    return peaks


def fill_in(rank: Rank, rows: Sequence[Row], peak: "MemoryPeak") -> None:
    rank.memory_peak_bytes, rank.memory_peak_row = peak["peak"], peak["row"]
    rank.memory_refused_bytes = peak["refused"] or None
    if (held := peak["held"]) is not None:
        parameters, gradients, optimizer = held
        other = max(peak["peak"] - sum(held), 0)
        rank.memory_at_peak = MemoryHolders(parameters, gradients, optimizer, other)
    rank.memory_timeline = [[*level] for level in peak["levels"]]
    below: Counter[int | None] = Counter()
    below.update(peak["by_row"])
    for row in reversed(rows):
        row.memory_at_peak_bytes = below[row.id]
        below[row.parent] += below[row.id]
