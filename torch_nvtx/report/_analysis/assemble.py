"""Sorts processes into ranks, has each rank matched, and puts the report together."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ..._errors import EmptyProfile
from .._match import Matcher
from .._model import Cell, Clock, Kernel, Rank, Report, Row
from .._readers.facts import Facts
from .._readers.source import FileContents, OnProgress
from . import tree
from .notes import notes_about


@dataclass
class _Group:
    processes: list[int] = field(default_factory=list)
    classes: dict[str, str] = field(default_factory=dict)

    def add(self, process: int, facts: Facts) -> None:
        self.processes.append(process)
        self.classes.update(facts.classes)


def _group_by_rank(
    matcher: Matcher, files: list[FileContents], notes: list[str]
) -> dict[int, _Group]:
    found = sorted(matcher.finish(), key=lambda process: process[1:3])
    processes = [(index, files[file].facts[id_], leads) for index, file, id_, leads in found]
    if not processes:
        raise EmptyProfile(
            "it holds no NVTX ranges and no GPU work. Either the program made none while it was "
            "recorded, or nsys was not given `-t cuda,nvtx`."
        )
    has_leaders = any(leads for _, _, leads in processes)
    groups: defaultdict[int, _Group] = defaultdict(_Group)
    unnumbered, helpers = [], []
    for index, facts, leads in processes:
        if has_leaders and not leads:
            helpers.append((index, facts))
        elif facts.rank is None or facts.rank in groups:
            unnumbered.append((index, facts))
        else:
            groups[facts.rank].add(index, facts)
    taken = {facts.rank for _, facts, _ in processes}
    free = (number for number in itertools.count() if number not in taken)
    for (index, facts), number in zip(unnumbered, free, strict=False):
        groups[number].add(index, facts)
        if facts.rank is not None:
            notes.append(f"Two processes are rank {facts.rank}. The second is shown as {number}.")
    for index, facts in helpers:
        groups[min(groups) if facts.rank is None else facts.rank].add(index, facts)
    return dict(sorted(groups.items()))


def _cell(found: Any, has_gpu: bool) -> Cell:
    calls, cpu, gpu, gpu_ops, kernels = found
    cell = Cell(*(calls, *cpu, *((*gpu, gpu_ops) if has_gpu else [None] * 6)))
    cell.kernels = [Kernel(*kernel) for kernel in kernels]
    return cell


def _rank(number: int, found: dict[str, Any]) -> Rank:
    everything, unattributed = (_cell(found[key], True) for key in ("everything", "unattributed"))
    return Rank(
        rank=number,
        steps=found["steps"],
        wall_ns=found["wall"],
        gpu_ns=everything._time("gpu"),
        gpu_comm_ns=everything._time("gpu", "_comm"),
        gpu_unattributed_ns=unattributed._time("gpu"),
        gpu_left_out_ns=found["gpu_left_out"],
        gpu_idle_ns=found["idle"],
        gpu_idle_data_ns=found["idle_for_data"],
        gpu_idle_launch_ns=found["idle_for_launches"],
        unattributed_kernels=unattributed.kernels,
    )


def _add_shares(report: Report) -> None:
    wholes = {rank.rank: max(rank._whole(report.clock), 1) for rank in report.ranks}
    totals = tree.totals(report.rows, report.clock)
    for row in report.rows:
        row.share = totals[row.id] / wholes[row.rank]
        for _, cell in row._cells():
            cell.share = cell._time(report.clock) / wholes[row.rank]


def build(
    matcher: Matcher, files: list[FileContents], ops: bool, whole: bool, progress: OnProgress
) -> Report:
    notes = [note for contents in files for note in contents.notes]
    groups = _group_by_rank(matcher, files, notes)
    matched = {}
    for done, (number, group) in enumerate(groups.items()):
        progress("Matching work to ranges", done / len(groups))
        matched[number] = matcher.match(group.processes, ops, whole)
    has_gpu = any(found["everything"][3] for found in matched.values())
    clock: Clock = "gpu" if has_gpu else "cpu"

    rows: list[Row] = []
    for number, found in matched.items():
        first = len(rows)
        for parent, domain, name, cells in found["rows"]:
            is_layer = domain in ("Forward", "Recompute", "Gradient")
            module_class = groups[number].classes.get(name) if is_layer else None
            forward, recompute, backward = (_cell(c, has_gpu) if c else None for c in cells)
            above = None if parent is None else first + parent
            place = len(rows), above, number
            rows.append(Row(*place, domain, name, module_class, forward, recompute, backward))
    ranks = [_rank(number, found) for number, found in matched.items()]
    notes += notes_about(matched, has_gpu, all(contents.from_recorder for contents in files))
    report = Report(
        steps=max(rank.steps for rank in ranks),
        gpu_ns=sum(rank.gpu_ns for rank in ranks),
        gpu_unattributed_ns=sum(rank.gpu_unattributed_ns for rank in ranks),
        clock=clock,
        notes=notes,
        ranks=ranks,
        rows=rows,
    )
    _add_shares(report)
    tree.mark_slowest_ranks(report)
    return report
