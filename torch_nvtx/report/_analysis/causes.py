"""Puts what was matched about FLOPs, bytes, waits and memory into a report's records."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..._wire.facts import Gap
from .._costs.operators import NUMBER_TYPES
from .._model import Cell, MemoryHolders, Rank, Row

if TYPE_CHECKING:
    from .._match import Figures, MatchedMemory, MatchedRank

_NO_MEMORY = {Gap.MEMORY_AFTER_OTHER_PROFILER, Gap.MEMORY_IN_GRAPHS, Gap.MEMORY_OF_OTHER_ALLOCATOR}


def _flops_by_type(causes: tuple[Any, ...]) -> dict[str, float] | None:
    flops, is_unreadable, uncounted = causes[:3]
    if is_unreadable or (uncounted and not any(flops)):
        return None
    return {kind: count for kind, count in zip(NUMBER_TYPES, flops, strict=True) if count > 0}


def fill_cell(
    cell: Cell, causes: tuple[Any, ...], matched: "MatchedRank", figures: "Figures"
) -> None:
    traffic, syncs, waiting, idle, for_launches, after_syncs, kept, peak = causes[3:]
    if matched["has_operations"]:
        cell.flops_by_type = by_type = _flops_by_type(causes)
        cell.flops = None if by_type is None else round(sum(by_type.values()))
        cell.uncounted_ns = causes[2]
        cell.bytes = None if traffic is None else round(traffic)
    if cell.gpu_ns is not None:
        cell.gpu_idle_ns, cell.gpu_own_idle_launch_ns = idle, for_launches
        if matched["has_waits"]:
            cell.syncs, cell.sync_ns, cell.gpu_own_idle_sync_ns = syncs, waiting, after_syncs
    if figures["memory"] is not None:
        cell.memory_kept_bytes, cell.memory_peak_bytes = kept, peak


def sizes_in(text: str | None) -> list[list[int] | None] | None:
    with suppress(ValueError, TypeError, RecursionError):
        listed = json.loads((text or "").removeprefix("sizes = "))
        return [None if sizes is None else [*map(int, sizes)] for sizes in listed]
    return None


def fill_rank(rank: Rank, matched: "MatchedRank", figures: "Figures", first_id: int) -> None:
    if matched["has_operations"]:
        rank.flops_by_type = _flops_by_type(figures["model"])
        rank.uncounted_ns = figures["model"][2]
    if (memory := figures["memory"]) is None:
        return

    def id_of(row: int | None) -> int | None:
        return None if row is None else first_id + row

    rank.memory_peak_bytes, rank.memory_peak_row = memory["peak"], id_of(memory["row"])
    rank.memory_refused_bytes = memory["refused"] or None
    if (held := memory["held"]) is not None:
        parameters, gradients, optimizer = held
        other = max(memory["peak"] - sum(held), 0)
        rank.memory_at_peak = MemoryHolders(parameters, gradients, optimizer, other)
    rank.memory_timeline = [[time, level, id_of(row)] for time, level, row in memory["levels"]]


def fill_rows(rows: Sequence[Row], memory: "MatchedMemory | None", first_id: int) -> None:
    if memory is None:
        return
    held: Counter[int | None] = Counter({first_id + at: n for at, n in memory["by_row"].items()})
    for row in reversed(rows):
        row.memory_at_peak_bytes = held[row.id]
        held[row.parent] += held[row.id]


def leave_out_unknown_memory(matched: "MatchedRank", gaps: set[Gap]) -> None:
    """A part of the allocations would give wrong sums."""
    for figures in (matched["all"], *(figures for *_, figures in matched["kinds"])):
        if gaps & _NO_MEMORY:
            figures["memory"] = None
        elif Gap.MEMORY_HOLDERS in gaps and figures["memory"] is not None:
            figures["memory"]["held"] = None


def take_over_refusal(matched: "MatchedRank", whole: "MatchedRank") -> None:
    """The step that ran out of memory is left out as incomplete, but its peak is the one to show.

    `whole` was matched with all steps, and numbers its rows differently.
    """
    memory, own = whole["all"]["memory"], matched["all"]["memory"]
    if memory is None or not memory["refused"] or (own is not None and own["refused"]):
        return
    known = {row[:3]: index for index, row in enumerate(matched["rows"])}
    nearest: dict[int | None, int | None] = {None: None}
    for index, (parent, domain, name, *_) in enumerate(whole["rows"]):
        nearest[index] = known.get((nearest[parent], domain, name), nearest[parent])
    by_row: Counter[int] = Counter()
    for index, count in memory["by_row"].items():
        if (row := nearest[index]) is not None:
            by_row[row] += count
    memory["row"], memory["by_row"] = nearest[memory["row"]], by_row
    memory["levels"] = [(time, level, nearest[row]) for time, level, row in memory["levels"]]
    kinds = [figures for *_, figures in matched["kinds"]]
    ran_there = [figures for figures in kinds if memory["row"] in figures["cells"]]
    for figures in (matched["all"], *(ran_there or kinds)[:1]):
        figures["memory"] = memory
