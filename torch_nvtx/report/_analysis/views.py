"""Other arrangements of a report's rows. Each returns a new report."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ..._errors import Error
from .._model import METRICS, PHASES, TOP_KERNELS, Cell, Kernel, Report, Row, Split
from .._text import counted, listed_numbers, runs_in
from . import kernels, kinds, lines, names, rates, split, tree
from .tree import is_flat, own_compute

# A number on its own, as in layers.3.attn or "batch 7", and not the 1 of conv1.
_INDEX = re.compile(r"(?<![^\W_])(?<!#)\d+(?![^\W_])")

# Fewer equal layers than this, side by side in a Sequential, are each of interest.
_MANY_LEAVES = 8
NOT_SHOWN = "Not shown: "
BLOCKS = "blocks"  # the view that people see unless they choose one


@dataclass
class Group:
    """Rows that a view shows as one. It takes the id of the first."""

    name: str
    parent: int | None
    members: list[Row] = field(default_factory=list)
    outermost: list[Row] = field(default_factory=list)  # those that lie in no other member


def merged_kernels(lists: Iterable[Sequence[Kernel]], most: int | None = None) -> list[Kernel]:
    sums: dict[tuple[str, str], Kernel] = {}
    for kernel in (kernel for each in lists for kernel in each):
        key = kernel.name, kernel.kernel_class
        if (known := sums.get(key)) is not None:
            kernel = Kernel(
                key[0], known.calls + kernel.calls, known.gpu_ns + kernel.gpu_ns, key[1]
            )
        sums[key] = kernel
    return sorted(sums.values(), key=lambda kernel: -kernel.gpu_ns)[:most]


def _merged_cell(cells: Sequence[Cell], outermost: Sequence[Cell]) -> Cell | None:
    if len(cells) <= 1:
        return cells[0] if cells else None
    outermost, merged = outermost or cells, replace(cells[0])
    for key, metric in METRICS.items():
        values = [getattr(c, key) for c in (cells if metric.merge == "all" else outermost)]
        is_known = metric.merge != "none" and None not in values
        merge = max if metric.merge == "max" else sum
        setattr(merged, key, merge(values) if is_known else None)
    by_type: Counter[str] = Counter()
    for cell in outermost:
        by_type.update(cell.flops_by_type or {})
    merged.flops_by_type = None if merged.flops is None else dict(by_type)
    merged.kernels = merged_kernels((cell.kernels for cell in outermost), TOP_KERNELS)
    if merged.own_kernels is not None:
        merged.own_kernels = merged_kernels(cell.own_kernels or [] for cell in cells)
    return merged


def _cells(rows: Sequence[Row], phase: str) -> list[Cell]:
    return [cell for row in rows if (cell := getattr(row, phase)) is not None]


def _sum_if_known(values: Sequence[int | None]) -> int | None:
    return None if None in values else sum(value or 0 for value in values)


def merged(group: Group) -> Row:
    if len(group.members) == 1:
        return replace(group.members[0], parent=group.parent, name=group.name)
    classes = {row.module_class for row in group.members}
    result = replace(
        group.members[0],
        parent=group.parent,
        name=group.name,
        module_class=classes.pop() if len(classes) == 1 else None,
        share=sum(row.share for row in group.outermost),
        split=sum((row._split for row in group.outermost), Split()),
    )
    layers = {row.name: row for row in group.outermost}.values()  # one may be called in two places
    result.parameters = _sum_if_known([row.parameters for row in layers])
    result.memory_at_peak_bytes = _sum_if_known(
        [row.memory_at_peak_bytes for row in group.outermost]
    )
    result.critical_ns = _sum_if_known([row.critical_ns for row in group.outermost])
    result.lines = lines.merged(line for row in group.members for line in row.lines)
    result.memory_growth_bytes = _sum_if_known([r.memory_growth_bytes for r in group.members])
    for key in ("shapes", "source"):
        if any(getattr(row, key) != getattr(result, key) for row in group.members):
            setattr(result, key, None)
    for phase in PHASES:
        cell = _merged_cell(_cells(group.members, phase), _cells(group.outermost, phase))
        setattr(result, phase, cell)
    return result


def _unchanged(rows: Sequence[Row]) -> list[Group]:
    return [Group(row.name, row.parent, [row], [row]) for row in rows]


def _folded(rows: Sequence[Row], only_blocks: bool = False) -> list[Group]:
    """Merges siblings whose names differ only in numbers."""
    parents = {row.parent for row in rows}
    patterns = {row.id: _INDEX.sub("*", row.name) for row in rows}
    alike = Counter((row.parent, patterns[row.id], row.module_class) for row in rows)
    seen: Counter[tuple[int | None, str]] = Counter()
    groups: dict[tuple[object, ...], Group] = {}
    stand_in: dict[int | None, int | None] = {None: None}
    for row in rows:
        pattern, parent = patterns[row.id], stand_in[row.parent]
        key: tuple[object, ...] = row.rank, parent, row.domain, pattern
        if only_blocks and row._is_layer:
            is_few = alike[row.parent, pattern, row.module_class] < _MANY_LEAVES
            stays_apart = row.id not in parents and is_few
            seen[row.parent, pattern] += 1
            is_numbered = names.is_numbered_by_torch(row)
            place = seen[row.parent, pattern] if is_numbered else row.name.rpartition(".")[2]
            key += row.module_class, place if stays_apart else None
        group = groups.setdefault(key, Group(row.name, parent))
        if row.name != group.name:
            group.name = _with_wildcards(group.name, row.name) if only_blocks else pattern
        group.members.append(row)
        group.outermost.append(row)
        stand_in[row.id] = group.members[0].id
    return list(groups.values())


def blocks(rows: Sequence[Row]) -> list[Group]:
    """Like the folded view, but layers of different classes, and a few of one, stay apart."""
    return _folded(rows, only_blocks=True)


def _with_wildcards(first: str, second: str) -> str:
    """The name with a * for just those numbers that differ."""
    parts = zip(re.split(r"(\d+|\*)", first), re.split(r"(\d+|\*)", second), strict=False)
    return "".join(a if a == b else "*" for a, b in parts)


def _with_libraries_as_own_time(rows: Sequence[Row]) -> list[Row]:
    """A library's range inside a layer says how the layer works, and is no peer of it."""
    kept: dict[int, Row] = {}
    stand_in: dict[int | None, int | None] = {None: None}
    for row in rows:
        above = stand_in[row.parent]
        if not row.is_part_of_layer or above is None:
            kept[row.id], stand_in[row.id] = replace(row, parent=above), row.id
            continue
        stand_in[row.id] = above
        kept[above].lines = lines.merged([*kept[above].lines, *row.lines])
        for phase, cell in row._cells():
            outer = _cells([kept[above]], phase)
            both = _merged_cell([*outer, replace(cell, calls=0)], outer)
            setattr(kept[above], phase, both)
    return list(kept.values())


def _by(name_of: Callable[[Row], str], rows: Sequence[Row]) -> list[Group]:
    groups: dict[tuple[int, str, str], Group] = {}
    above: list[tuple[int, str, str]] = []
    for row, depth in tree.depth_first(_with_libraries_as_own_time(rows)):
        key = row.rank, row.domain, name_of(row)
        del above[depth:]
        group = groups.setdefault(key, Group(key[2], None))
        group.members.append(row)
        if key not in above:
            group.outermost.append(row)
        above.append(key)
    return list(groups.values())


_GROUPINGS: dict[str, Callable[[Sequence[Row]], list[Group]]] = {
    "tree": _unchanged,
    "folded": _folded,
    "flat": partial(_by, lambda row: row.name),
    "class": partial(_by, lambda row: row.module_class or row.name),
}
OF_ROWS = tuple(_GROUPINGS)
VIEWS = (*OF_ROWS, "kernel")


def grouping(report: Report, view: str) -> Callable[[Sequence[Row]], list[Group]]:
    if view == BLOCKS:
        return blocks if report.view == "tree" else _unchanged
    if view not in OF_ROWS:
        raise ValueError(f"view must be one of {', '.join(OF_ROWS)}, not {view!r}")
    if view in ("tree", report.view):
        return _unchanged
    if is_flat(report.view) or report.view == "kernel":
        raise Error(f"this report was saved in the {report.view} view, and has lost its tree")
    return _GROUPINGS[view]


def _with_rows_renamed(report: Report, ids: dict[int, int]) -> Report:
    """Keep whatever names a row pointing at the one that now stands for it, or at none."""

    def id_of(row: int | None) -> int | None:
        return None if row is None else ids.get(row)

    ranks = [replace(rank, memory_peak_row=id_of(rank.memory_peak_row)) for rank in report.ranks]
    for rank in ranks:
        rank.slow_steps = rank.slow_steps and [
            replace(s, row=id_of(s.row)) for s in rank.slow_steps
        ]
        if rank.memory_timeline:
            rank.memory_timeline = [
                [*point[:-1], id_of(point[-1])] for point in rank.memory_timeline if point
            ]
    findings = [replace(finding, row=id_of(finding.row)) for finding in report.findings]
    return replace(report, ranks=ranks, findings=findings)


def _regrouped(report: Report, group: Callable[[Sequence[Row]], list[Group]], view: str) -> Report:
    groups = group(report.rows)
    result = replace(report, rows=[merged(each) for each in groups], view=view)
    result = _with_rows_renamed(result, {r.id: g.members[0].id for g in groups for r in g.members})
    if is_flat(view):
        wholes = {row.rank: row._split._total / row.share for row in report.rows if row.share}
        for row in result.rows:
            row.share = own_compute(row, report) / wholes.get(row.rank, math.inf)
        result.rows.sort(key=lambda row: (row.rank, -own_compute(row, report)))
    tree.mark_slowest_ranks(result)
    return rates.fill_in(result)


def arranged(report: Report, view: str) -> Report:
    if view == "kernel":
        if report.view == view:
            return report
        return kinds.in_each(report, lambda part: _with_rows_renamed(kernels.by_kernel(part), {}))
    if (group := grouping(report, view)) is _unchanged:
        return report
    result = kinds.in_each(report, partial(_regrouped, group=group, view=view))
    if view == "class" and not any(row.module_class for row in report.rows):
        result.notes = [*report.notes, "The profile names no module classes, so these are ranges."]
    return result


def with_blocks_folded(report: Report) -> Report:
    if report.view != "tree":
        return report
    return kinds.in_each(report, partial(_regrouped, group=blocks, view="folded"))


def _largest(report: Report, top: int, keeps_loop: bool) -> Report:
    by_id = {row.id: row for row in report.rows}
    kept: set[int] = set()
    counts: Counter[int] = Counter()

    def keep(row: Row) -> None:
        at: int | None = row.id
        while at is not None and at not in kept:
            kept.add(at)
            counts[row.rank] += 1
            at = by_id[at].parent

    ordered = report.rows
    if not is_flat(report.view):
        ordered = sorted(ordered, key=lambda row: -row._split._total if keeps_loop else -row.share)
    for row in ordered:
        if counts[row.rank] < top:
            keep(row)
    for row in report.rows if keeps_loop else ():
        # An optimizer that runs inside backward has a row in every layer.
        is_in_layer = row.parent is not None and by_id[row.parent]._is_layer
        if split.is_no_model_work(row) and not is_in_layer:
            keep(row)
    if len(kept) == len(report.rows):
        return report
    note = f"{NOT_SHOWN}{counted(len(by_id) - len(kept), 'smaller row')}. Raise --top to see more."
    rows = [row for row in report.rows if row.id in kept]
    report = _with_rows_renamed(report, {id_: id_ for id_ in kept})
    return replace(report, rows=rows, notes=[*report.notes, note])


def largest(report: Report, top: int, keeps_loop: bool = False) -> Report:
    """Keep each rank's `top` largest rows, and whatever lies above them.

    With `keeps_loop`, the rows of data and the optimizer stay however small they are.
    """
    return kinds.in_each(report, partial(_largest, top=top, keeps_loop=keeps_loop))


def _of_ranks(report: Report, ranks: set[int]) -> Report:
    chosen = [rank for rank in report.ranks if rank.rank in ranks]
    return replace(
        report,
        steps=max((rank.steps for rank in chosen), default=0),
        gpu_ns=sum(rank.gpu_ns for rank in chosen),
        gpu_unattributed_ns=sum(rank.gpu_unattributed_ns for rank in chosen),
        ranks=chosen,
        findings=[finding for finding in report.findings if finding.rank in ranks],
        rows=[row for row in report.rows if row.rank in ranks],
    )


def of_ranks(report: Report, ranks: Collection[int]) -> Report:
    if missing := set(ranks) - {rank.rank for rank in report.ranks}:
        present = listed_numbers(runs_in(rank.rank for rank in report.ranks))
        raise Error(f"the profile has no rank {min(missing)}. Its ranks are {present}.")
    return kinds.in_each(report, partial(_of_ranks, ranks=set(ranks)))
