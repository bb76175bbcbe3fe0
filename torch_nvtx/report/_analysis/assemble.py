"""Sorts processes into ranks, has each rank matched, and puts the report together."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from ..._errors import EmptyProfile
from ..._wire import FUSED_DOMAIN, LOOP_DOMAIN
from ..._wire.facts import Facts, Gap
from .._costs import operators
from .._match import Matcher
from .._model import LAYER_DOMAINS, Cell, Clock, Device, Kernel, Rank, Report, Row, Uncounted
from .._readers.source import FileContents, OnProgress
from . import causes, kinds, rates, split, tree
from .findings import findings_of
from .notes import about_gaps, about_missing_ranks, notes_about

if TYPE_CHECKING:
    from .._match import Figures, MatchedCell, MatchedRank


@dataclass
class _Processes:
    """Those of one rank."""

    is_rank_known: bool = True
    indices: list[int] = field(default_factory=list)
    classes: dict[str, str] = field(default_factory=dict)
    layers: dict[str, tuple[int | None, str | None]] = field(default_factory=dict)
    device_name: str | None = None
    gaps: set[Gap] = field(default_factory=set)

    def add(self, process: int, facts: Facts, file: FileContents) -> None:
        self.indices.append(process)
        self.classes.update(facts.classes)
        self.layers.update(facts.layers)
        self.gaps |= facts.gaps
        self.device_name = self.device_name or file.device_name


def _group_by_rank(
    matcher: Matcher, files: list[FileContents], notes: list[str]
) -> dict[int, _Processes]:
    found = sorted(matcher.finish(), key=lambda process: process[1:3])
    if not found:
        raise EmptyProfile(
            "it holds no NVTX ranges and no GPU work. Either the program made none while it was "
            "recorded, or nsys was not given `-t cuda,nvtx`."
        )
    has_leaders = any(leads for *_, leads in found)
    groups: defaultdict[int, _Processes] = defaultdict(_Processes)
    unnumbered, helpers, taken = [], [], set()
    recordings: dict[str | None, int] = {}  # the first process of each that has several traces
    later_windows = []
    for index, file, id_, leads in found:
        facts = files[file].facts[id_]
        taken.add(facts.rank)
        if facts.recording and recordings.setdefault(facts.recording, index) != index:
            later_windows.append((index, facts, files[file]))
        elif has_leaders and not leads:
            helpers.append((index, facts, files[file]))
        elif facts.rank is None or facts.rank in groups:
            unnumbered.append((index, facts, files[file]))
        else:
            groups[facts.rank].add(index, facts, files[file])
    free = (number for number in itertools.count() if number not in taken)
    for process, number in zip(unnumbered, free, strict=False):
        groups[number].add(*process)
        groups[number].is_rank_known = False
        if (stated := process[1].rank) is not None:
            notes.append(f"Two processes are rank {stated}. The second is shown as {number}.")
    for process in helpers:
        groups[min(groups) if process[1].rank is None else process[1].rank].add(*process)
    for process in later_windows:
        first = recordings[process[1].recording]
        next(group for group in groups.values() if first in group.indices).add(*process)
    return dict(sorted(groups.items()))


def _cell(found: "MatchedCell", has_gpu: bool) -> Cell:
    calls, cpu, gpu, gpu_ops, kernels, own_kernels, copies, *_ = found
    cell = Cell(*(calls, *cpu, *((*gpu, gpu_ops) if has_gpu else [None] * 6)))
    if has_gpu:
        cell.kernels = [Kernel(*kernel) for kernel in kernels]
        cell.own_kernels = [Kernel(*kernel) for kernel in own_kernels]
        cell.gpu_copy_ns = copies
    return cell


@dataclass
class _RankBuilder:
    number: int
    processes: _Processes
    matched: "MatchedRank"
    first_id: int  # a row has one id, in the whole report and in each kind

    def rank(self, figures: "Figures", steps: int) -> Rank:
        everything, unattributed = (
            _cell(found, True) if found else None
            for found in (figures["everything"], figures["unattributed"])
        )
        name = self.processes.device_name
        rank = Rank(
            rank=self.number,
            steps=steps,
            wall_ns=figures["wall"],
            gpu_ns=everything._time("gpu") if everything else 0,
            gpu_comm_ns=everything._time("gpu", "_comm") if everything else 0,
            gpu_unattributed_ns=unattributed._time("gpu") if unattributed else 0,
            gpu_left_out_ns=self.matched["gpu_left_out"],
            gpu_idle_ns=figures["idle"],
            gpu_idle_data_ns=figures["idle_for_data"],
            gpu_idle_launch_ns=figures["idle_for_launches"],
            unattributed_kernels=unattributed.kernels if unattributed else [],
            rank_known=self.processes.is_rank_known,
            step_ns=figures["step_ns"],
            devices=[Device(id_, name, *times) for id_, *times in figures["devices"]],
        )
        causes.fill_rank(rank, self.matched, figures, self.first_id)
        return rank

    def rows(self, figures: "Figures", clock: Clock) -> list[Row]:
        outline, cells, first = self.matched["rows"], figures["cells"], self.first_id
        needed = set(cells)  # with those above them, which may have run in another kind of step
        for index in reversed(range(len(outline))):
            if index in needed and (parent := outline[index][0]) is not None:
                needed.add(parent)
        rows, by_engine, in_layer = [], {}, set()
        for index in sorted(needed):
            parent, domain, name, is_plain, sizes = outline[index]
            found = cells.get(index, (None, None, None))
            forward, recompute, backward = (_cell(c, clock == "gpu") if c else None for c in found)
            module_class = self.processes.classes.get(name) if domain in LAYER_DOMAINS else None
            place = first + index, None if parent is None else first + parent, self.number
            row = Row(*place, domain, name, module_class, forward, recompute, backward)
            if row._is_layer:
                row.parameters, row.source = self.processes.layers.get(name, (None, None))
                row.shapes = causes.sizes_in(sizes)
            for cell, matched in zip((forward, recompute, backward), found, strict=True):
                if cell is not None and matched is not None:
                    causes.fill_cell(cell, matched[-1], self.matched, figures)
            row.is_part_of_layer = (
                is_plain and parent in in_layer and domain not in (LOOP_DOMAIN, FUSED_DOMAIN)
            )
            if row._is_layer or parent in in_layer:
                in_layer.add(index)
            by_engine[row.id] = found[0][-2] if found[0] else 0
            rows.append(row)
        splits = split.with_children(rows, split.own_splits(rows, clock, by_engine))
        for row in rows:
            row.split = splits[row.id]
        causes.fill_rows(rows, figures["memory"], first)
        return rows

    def counted_steps(self) -> int:
        """What `--steps` counts: the training steps if there are any."""
        found = self.matched["kinds"]
        detected = {name: len(f["step_ns"]) for name, is_found, _, f in found if is_found}
        trained = sum(count for name, count in detected.items() if _is_training(name))
        if trained or len(detected) == len(found):
            return trained or sum(detected.values())
        marked = [(has_backward, f) for _, is_found, has_backward, f in found if not is_found]
        loops = [f for has_backward, f in marked if has_backward] or [f for _, f in marked]
        return len(max(loops, key=lambda figures: figures["wall"])["step_ns"])


def _is_training(kind: str) -> bool:
    return kind.partition("#")[0] == "train"


def _report(parts: list[tuple[_RankBuilder, "Figures", int]], clock: Clock) -> Report:
    ranks = [builder.rank(figures, steps) for builder, figures, steps in parts]
    report = Report(
        steps=max(rank.steps for rank in ranks),
        gpu_ns=sum(rank.gpu_ns for rank in ranks),
        gpu_unattributed_ns=sum(rank.gpu_unattributed_ns for rank in ranks),
        clock=clock,
        notes=[],
        ranks=ranks,
        rows=[row for builder, figures, _ in parts for row in builder.rows(figures, clock)],
    )
    wholes = {rank.rank: max(rank._whole(clock), 1) for rank in ranks}
    totals = tree.totals(report.rows, clock)
    for row in report.rows:
        row.share = totals[row.id] / wholes[row.rank]
        for _, cell in row._cells():
            cell.share = cell._time(clock) / wholes[row.rank]
    tree.mark_slowest_ranks(report)
    return rates.fill_in(report)


def _match(matcher: Matcher, processes: _Processes, ops: bool, whole: bool) -> "MatchedRank":
    matched = matcher.match(processes.indices, ops, whole)
    if matched["is_out_of_memory"] and not whole:
        causes.take_over_refusal(matched, matcher.match(processes.indices, ops, True))
    causes.leave_out_unknown_memory(matched, processes.gaps)
    return matched


def _uncounted(builders: list[_RankBuilder]) -> list[Uncounted]:
    times: Counter[str] = Counter()
    for builder in builders:
        times.update(dict(builder.matched["uncounted"]))
    return [Uncounted(name, time) for name, time in times.most_common()]


def build(
    matcher: Matcher, files: list[FileContents], ops: bool, whole: bool, progress: OnProgress
) -> Report:
    notes = list(dict.fromkeys(note for contents in files for note in contents.notes))
    groups = _group_by_rank(matcher, files, notes)
    all_facts = [facts for file in files for facts in file.facts.values()]
    users_flops = {text: flops for facts in all_facts for text, flops in facts.flops.items()}
    matcher.price_operations(partial(operators.price, users_flops))
    notes += about_gaps({gap for facts in all_facts for gap in facts.gaps})
    stated = (facts.rank_count or 0 for facts in all_facts)
    if all(processes.is_rank_known for processes in groups.values()):
        notes += about_missing_ranks(list(groups), max(stated, default=0))
    builders: list[_RankBuilder] = []
    for number, processes in groups.items():
        progress("Matching work to ranges", len(builders) / len(groups))
        first_id = builders[-1].first_id + len(builders[-1].matched["rows"]) if builders else 0
        matched = _match(matcher, processes, ops, whole)
        builders.append(_RankBuilder(number, processes, matched, first_id))
    clock: Clock = "gpu" if any(b.matched["all"]["everything"] for b in builders) else "cpu"
    report = _report([(b, b.matched["all"], b.counted_steps()) for b in builders], clock)

    by_kind = defaultdict(list)
    for builder in builders:
        for name, _, _, figures in builder.matched["kinds"]:
            by_kind[name].append((builder, figures, len(figures["step_ns"])))
    if len(by_kind) == 1:
        report.kinds = [replace(kinds.summary(next(iter(by_kind)), report), ranks=None, rows=None)]
    else:
        report.kinds = [kinds.summary(name, _report(each, clock)) for name, each in by_kind.items()]
        report.kinds.sort(key=lambda kind: (kind.name != "train", -kind.wall_ns))
    report.uncounted = _uncounted(builders)
    is_ours = any(facts.layers for facts in all_facts)
    report.cpu_is_inflated = is_ours and any(
        b.matched["has_operations"] or b.matched["all"]["memory"] for b in builders
    )
    report.findings = findings_of(report)
    if any(f.may_lack_ranges for f in files) and not any(b.matched["has_window"] for b in builders):
        notes.append("Warning: nsys says: Not all NVTX events might have been collected.")
    from_recorder = all(contents.from_recorder for contents in files)
    report.notes = [*notes, *notes_about(report, [b.matched for b in builders], from_recorder)]
    return report
