"""Tells the time that a collective waits for another rank from the time that it transfers.

The same collective ends at about the same moment on every rank, and is shortest on the last to
arrive. Ranks need no common clock: it is enough that their ends lie a constant time apart.
"""

import bisect
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from .._model import Collectives, Rank

_MOST_SHIFT = 4  # by how many collectives two windows may begin apart, if clocks do not tell
_SAMPLE = 16
_SLACK_NS = 100_000
# With no name of a process group, ranks that fit no earlier one may form up to this many.
_MOST_GROUPS = 16
_LEAST_FIT = 0.75
_MOST_UNMATCHED = 0.1


def _pairs(reference: Collectives, own: Collectives, shift: int) -> range:
    """The places in `own` whose partner, `shift` further on, is in `reference`."""
    return range(max(-shift, 0), min(len(own.end_ns), len(reference.end_ns) - shift))


def _fit(reference: Collectives, own: Collectives, shift: int) -> tuple[float, float]:
    """The share of pairs that ran at the same time, and how far their ends scatter."""
    pairs = _pairs(reference, own, shift)
    sample = pairs[:: max(len(pairs) // _SAMPLE, 1)]
    apart = [own.end_ns[at] - reference.end_ns[at + shift] for at in sample]
    clock = statistics.median_low(apart)
    overlaps = sum(
        -reference.gpu_ns[at + shift] - _SLACK_NS <= gap - clock <= own.gpu_ns[at] + _SLACK_NS
        for at, gap in zip(sample, apart, strict=True)
    )
    return overlaps / len(sample), sum(abs(gap - clock) for gap in apart) / len(sample)


def _shift(reference: Collectives, own: Collectives) -> int | None:
    """None if the two are not of the same collectives."""
    count = len(own.end_ns)
    by_clock = bisect.bisect(reference.end_ns, own.end_ns[count // 2]) - count // 2
    shifts = {*range(-_MOST_SHIFT, _MOST_SHIFT + 1), len(reference.end_ns) - count}
    found = []
    for shift in shifts | {by_clock - 1, by_clock}:
        # A few pairs fit by chance, so most must have a partner.
        if (size := len(_pairs(reference, own, shift))) > count / 2:
            fit, scatter = _fit(reference, own, shift)
            if fit >= _LEAST_FIT:
                found.append((-size * fit, scatter, abs(shift), shift))
    return min(found)[-1] if found else None


def _aligned(series: list[tuple[int, Collectives]]) -> Iterator[list[tuple[int, Collectives, int]]]:
    """The ranks that take part in the same collectives, each with its shift."""
    rest = sorted(series, key=lambda each: -len(each[1].end_ns))
    for _ in range(_MOST_GROUPS):
        if len(rest) < 2:
            return
        shifts = [0, *(_shift(rest[0][1], own) for _, own in rest[1:])]
        pairs = [*zip(rest, shifts, strict=True)]
        yield [(rank, own, shift) for (rank, own), shift in pairs if shift is not None]
        rest = [each for each, shift in pairs if shift is None]


def waits(ranks: Sequence[Rank]) -> dict[int, Counter[str]]:
    """For each rank whose collectives were found on others, its waiting in each kind of step."""
    by_name = defaultdict(list)
    for rank in ranks:
        for own in rank.collectives or ():
            by_name[own.group, own.kernel].append((rank.rank, own))
    waited: defaultdict[int, Counter[str]] = defaultdict(Counter)
    matched: Counter[int] = Counter()
    for group in (group for series in by_name.values() for group in _aligned(series)):
        times = defaultdict(list)
        for _, own, shift in group:
            for place, time in enumerate(own.gpu_ns, shift):
                times[place].append(time)
        shortest = {place: min(found) for place, found in times.items() if len(found) > 1}
        for number, own, shift in group:
            for place, (time, kind) in enumerate(zip(own.gpu_ns, own.kinds, strict=True), shift):
                if kind is not None and place in shortest:
                    waited[number][kind] += time - shortest[place]
                    matched[number] += time

    def is_known(rank: Rank) -> bool:
        pairs = (
            p for own in rank.collectives or () for p in zip(own.gpu_ns, own.kinds, strict=True)
        )
        total = sum(time for time, kind in pairs if kind is not None)
        return total > 0 and matched[rank.rank] >= (1 - _MOST_UNMATCHED) * total

    return {rank.rank: waited[rank.rank] for rank in ranks if is_known(rank)}
