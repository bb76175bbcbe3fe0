"""Findings about memory."""

from collections import Counter
from operator import attrgetter

from ..._text import size
from .. import lines
from .subject import Found, Subject

_SMALLEST_SPIKE = 32 << 20
_LEAST_GROWTH = 64 << 10  # in a step


def memory_peak(job: Subject) -> Found:
    rank, holders = job.rank, job.rank.memory_at_peak
    if rank.memory_peak_bytes is None:
        return
    below: Counter[int | None] = Counter()
    for each in job.rows:
        below[each.parent] += each.memory_at_peak_bytes or 0
    row, held = job.blame(lambda row: (row.memory_at_peak_bytes or 0) - below[row.id])
    peak, advice = size(rank.memory_peak_bytes), "Try checkpointing, or smaller batches."
    if rank.memory_refused_bytes:
        asking = next((each for each in job.rows if each.id == rank.memory_peak_row), None)
        most = f", {size(held)} of it from `{row.name}`" if row is not None else ""
        text = (
            f"ran out of memory: it asked for {size(rank.memory_refused_bytes)} with {peak} in use"
        )
        yield job.finding("memory_peak", asking, rank.wall_ns, f"{text}{most}. {advice}"), None
        return
    # That a whole model holds the activations is no news. One layer of it holding them is.
    is_inner = row is not None and row._is_layer and "." in row.name and "*" not in row.name
    has_layers = any(each.parent == (row and row.id) and each._is_layer for each in job.rows)
    held = min(held, holders.other) if holders else held
    if is_inner and not has_layers and held >= max(0.4 * rank.memory_peak_bytes, _SMALLEST_SPIKE):
        text = f"holds {size(held)} of the peak of {peak}. Try running it on chunks of its input."
        yield job.finding("memory_peak", row, 0, text), None


def memory_growth(job: Subject) -> Found:
    row, _ = job.blame(lambda row: row.memory_growth_bytes or 0)
    growth = sum(row.memory_growth_bytes or 0 for row in job.rows) / max(job.rank.steps - 1, 1)
    if growth >= _LEAST_GROWTH:
        source = lines.largest(job.rows, attrgetter("growth_bytes"), 0.5)
        text = (
            f"allocates memory that is never freed: {size(growth)} more with each step. Look for "
            "tensors that a list, a log or a running sum keeps, and keep their .item()."
        )
        yield (
            job.finding("memory_growth", row, 0, text, source),
            None,
        )
