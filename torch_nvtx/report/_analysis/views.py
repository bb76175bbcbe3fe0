"""Other arrangements of a report's rows. Each returns a new report."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..._errors import Error
from .._match import TOP_KERNELS
from .._model import PHASES, Cell, Kernel, Report, Row
from .._text import counted
from . import tree

_OWN = ("cpu_own_ns", "cpu_own_comm_ns", "gpu_own_ns", "gpu_own_comm_ns")
_WITH_CHILDREN = ("cpu_ns", "cpu_comm_ns", "gpu_ns", "gpu_comm_ns", "gpu_ops", "share")

# A number on its own, as in layers.3.attn or "batch 7", and not the 1 of conv1.
_INDEX = re.compile(r"(?<![^\W_])(?<!#)\d+(?![^\W_])")


def _merged_cell(cells: Sequence[tuple[Cell, bool]]) -> Cell | None:
    """Each cell comes with whether it lies inside another of them, which then holds its time."""
    if len(cells) <= 1:
        return cells[0][0] if cells else None
    everyone = [cell for cell, _ in cells]
    outermost = [cell for cell, is_inside in cells if not is_inside] or everyone
    merged = replace(everyone[0], cpu_sd_ns=None, gpu_sd_ns=None)
    for names, group in ((("calls", *_OWN), everyone), (_WITH_CHILDREN, outermost)):
        for name in names:
            if getattr(merged, name) is not None:
                setattr(merged, name, sum(getattr(cell, name) or 0 for cell in group))
    calls: Counter[str] = Counter()
    times: Counter[str] = Counter()
    for kernel in (kernel for cell in outermost for kernel in cell.kernels):
        calls[kernel.name] += kernel.calls
        times[kernel.name] += kernel.gpu_ns
    merged.kernels = [Kernel(name, calls[name], ns) for name, ns in times.most_common(TOP_KERNELS)]
    return merged


def _merged(members: Sequence[tuple[Row, bool]], name: str, parent: int | None) -> Row:
    first = members[0][0]
    classes = {row.module_class for row, _ in members}
    merged = replace(first, parent=parent, name=name, module_class=None)
    merged.module_class = classes.pop() if len(classes) == 1 else None
    merged.share = sum(row.share for row, is_inside in members if not is_inside)
    for phase in PHASES:
        cells = [(cell, inside) for row, inside in members if (cell := getattr(row, phase))]
        setattr(merged, phase, _merged_cell(cells))
    return merged


def _fold(report: Report) -> list[Row]:
    groups: dict[tuple[int, int | None, str, str], list[tuple[Row, bool]]] = {}
    stand_in: dict[int | None, int | None] = {None: None}
    for row in report.rows:
        key = row.rank, stand_in[row.parent], row.domain, _INDEX.sub("*", row.name)
        groups.setdefault(key, []).append((row, False))
        stand_in[row.id] = groups[key][0][0].id
    return [
        _merged(members, name if len(members) > 1 else members[0][0].name, parent)
        for (_, parent, _, name), members in groups.items()
    ]


def _grouped(name_of: Callable[[Row], str], report: Report) -> list[Row]:
    groups: dict[tuple[int, str, str], list[tuple[Row, bool]]] = {}
    above: list[tuple[int, str, str]] = []
    for row, depth in tree.depth_first(report.rows):
        key = row.rank, row.domain, name_of(row)
        del above[depth:]
        groups.setdefault(key, []).append((row, key in above))
        above.append(key)
    rows = [_merged(members, name, None) for (_, _, name), members in groups.items()]
    return sorted(rows, key=lambda row: (row.rank, -own_compute(row, report)))


def own_compute(row: Row, report: Report) -> int:
    return row._sum(report.clock, "_own") - row._sum(report.clock, "_own_comm")


VIEWS: dict[str, Callable[[Report], list[Row]]] = {
    "tree": lambda report: report.rows,
    "folded": _fold,
    "flat": partial(_grouped, lambda row: row.name),
    "class": partial(_grouped, lambda row: row.module_class or row.name),
}


def is_flat(view: str) -> bool:
    return view in ("flat", "class")


def arranged(report: Report, view: str) -> Report:
    if view not in VIEWS:
        raise ValueError(f"view must be one of {', '.join(VIEWS)}, not {view!r}")
    if view in ("tree", report.view):
        return report
    if is_flat(report.view):
        raise Error(f"this report was saved in the {report.view} view, and has lost its tree")
    result = replace(report, rows=VIEWS[view](report), view=view)
    if view == "class" and not any(row.module_class for row in report.rows):
        result.notes = [*report.notes, "The profile names no module classes, so these are ranges."]
    tree.mark_slowest_ranks(result)
    return result


def largest(report: Report, top: int) -> Report:
    """Keep each rank's `top` largest rows, and whatever lies above them."""
    by_id = {row.id: row for row in report.rows}
    kept: set[int] = set()
    counts: Counter[int] = Counter()
    ordered = (
        report.rows if is_flat(report.view) else sorted(report.rows, key=lambda row: -row.share)
    )
    for row in ordered:
        is_wanted, at = counts[row.rank] < top, row.id
        while is_wanted and at not in kept:
            kept.add(at)
            counts[row.rank] += 1
            at = at if (parent := by_id[at].parent) is None else parent
    if len(kept) == len(report.rows):
        return report
    note = f"Not shown: {counted(len(by_id) - len(kept), 'smaller row')}. Raise --top to see more."
    rows = [row for row in report.rows if row.id in kept]
    return replace(report, rows=rows, notes=[*report.notes, note])


def of_ranks(report: Report, ranks: Sequence[int]) -> Report:
    chosen = [rank for rank in report.ranks if rank.rank in ranks]
    if missing := set(ranks) - {rank.rank for rank in chosen}:
        present = ", ".join(str(rank.rank) for rank in report.ranks)
        raise Error(f"the profile has no rank {min(missing)}. Its ranks are {present}.")
    return replace(
        report,
        steps=max(rank.steps for rank in chosen),
        gpu_ns=sum(rank.gpu_ns for rank in chosen),
        gpu_unattributed_ns=sum(rank.gpu_unattributed_ns for rank in chosen),
        ranks=chosen,
        rows=[row for row in report.rows if row.rank in ranks],
    )
