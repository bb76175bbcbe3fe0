"""What costs a job the most, and what to try. Each finding is a pure function of a report."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from .._model import Cell, Finding, Rank, Report, Row
from .._text import duration, size
from . import kinds, split, tree, views
from .names import with_helpers_under_callers

MOST_FINDINGS = 5
# What costs less of the step than this is not worth a change.
_NOTABLE = 0.1
# A row takes the blame if it has more than this of the whole amount.
_MOST = 0.5
# Idle time of more than this for each kernel is not spent on launching them.
_LONGEST_LAUNCH_NS = 500_000
_SMALLEST_SPIKE = 32 << 20


@dataclass
class _Job:
    """One rank's steps of one kind."""

    report: Report
    rank: Rank
    rows: list[Row]

    def is_notable(self, time: float, share: float = _NOTABLE) -> bool:
        return time > 0 and time >= share * self.rank.wall_ns

    def cost(self, time: float) -> str:
        unit = "a step" if self.rank.steps else "in all"
        return f"{duration(self.rank._per_step(time))} {unit}"

    def blame(
        self, own_amount: Callable[[Row], float], share: float = 0
    ) -> tuple[Row | None, float]:
        """The innermost row that has most of an amount, and how much that is.

        It stops above a row whose time would be less than `share` of the step.
        """
        amounts = {row.id: own_amount(row) for row in self.rows}
        for row in reversed(self.rows):
            if row.parent is not None:
                amounts[row.parent] += amounts[row.id]
        found, total = None, sum(amounts[row.id] for row in self.rows if row.parent is None)
        least = max(_MOST * total, share * self.rank.wall_ns)
        while below := [row for row in self.rows if row.parent == (found and found.id)]:
            largest = max(below, key=lambda row: amounts[row.id])
            is_same = found is not None and found.role == largest.role == "optimizer"
            if amounts[largest.id] <= least or is_same:  # torch's own label says nothing more
                break
            found, total = largest, amounts[largest.id]
        return found, total

    def finding(self, code: str, row: Row | None, cost: float, text: str) -> Finding:
        """The text goes on from the row's name."""
        subject = "The job"
        if row is not None:
            is_own_code = row.source and not row.source.startswith("torch/")
            subject = f"`{row.name}`" + (f" ({row.source})" if is_own_code else "")
        if len(self.report.ranks) > 1:
            subject = f"On rank {self.rank.rank}, {subject[0].lower()}{subject[1:]}"
        kind = self.report.kinds[0].name if self.report.kinds else "step"
        return Finding(
            code, self.rank.rank, row.id if row else None, round(cost), f"{subject} {text}", kind
        )


def _total(row: Row, figure: Callable[[Cell], int | None]) -> int:
    return sum(figure(cell) or 0 for _, cell in row._cells())


def data_wait(job: _Job) -> Iterator[Finding]:
    waits = {row.id: row.forward.cpu_ns for row in job.rows if row.role == "data" and row.forward}
    on_gpu = job.report.clock == "gpu"
    cost = job.rank.gpu_idle_data_ns if on_gpu else max(waits.values(), default=0)
    if waits and job.is_notable(cost):
        row = max((row for row in job.rows if row.id in waits), key=lambda row: waits[row.id])
        evidence = "keeps the GPU idle for" if on_gpu else "keeps the loop waiting for"
        advice = "Try more DataLoader workers" + (", and pin_memory=True." if on_gpu else ".")
        yield job.finding("data_wait", row, cost, f"{evidence} {job.cost(cost)}. {advice}")


def host_sync(job: _Job) -> Iterator[Finding]:
    for row in job.rows:
        cost = _total(row, lambda cell: cell.gpu_own_idle_sync_ns)
        if job.is_notable(cost, _NOTABLE / 2):
            below = (child for child in job.rows if child.parent == row.id)
            count = _total(row, lambda c: c.syncs) - sum(
                _total(r, lambda c: c.syncs) for r in below
            )
            times = job.rank._per_step(max(count, 1))
            often = "once" if times == 1 else f"{times:.3g} times"
            text = (
                f"waits for the GPU {often}{' a step' if job.rank.steps else ''}, and the GPU then "
                f"idles {job.cost(cost)}. Look for .item(), .cpu(), a printed tensor or "
                "synchronize(), and do it less often."
            )
            yield job.finding("host_sync", row, cost, text)


def launch_bound(job: _Job) -> Iterator[Finding]:
    if job.report.cpu_is_inflated:
        return
    in_data: set[int | None] = set()
    for each in job.rows:
        if each.role == "data" or each.parent in in_data:
            in_data.add(each.id)

    def idle(row: Row) -> int:
        return 0 if row.id in in_data else _total(row, lambda cell: cell.gpu_own_idle_launch_ns)

    row, cost = job.blame(idle, 1.5 * _NOTABLE)
    cost = min(cost, job.rank.gpu_idle_ns)
    if job.is_notable(cost, 1.5 * _NOTABLE):
        is_optimizer = row is not None and row.role == "optimizer"
        advice = "a fused optimizer" if is_optimizer else "torch.compile with CUDA graphs"
        text = (
            f"launches work more slowly than the GPU does it, which idles {job.cost(cost)}. "
            f"Try {advice}."
        )
        blamed = [row] if row else [each for each in job.rows if each.parent is None]
        launches = sum(_total(each, lambda cell: cell.gpu_ops) for each in blamed)
        if cost > _LONGEST_LAUNCH_NS * launches:
            text = (
                f"works on the CPU and launches little, so the GPU idles {job.cost(cost)}. "
                "Try moving that work to the GPU, or out of the loop."
            )
        if not job.rank.steps:
            text += " With no steps marked, this may be the set-up of first calls."
        yield job.finding("launch_bound", row, cost, text)


def copies(job: _Job) -> Iterator[Finding]:
    cost = max((device.copy_ns for device in job.rank.devices or ()), default=0)
    if job.is_notable(cost):
        row, _ = job.blame(lambda row: _total(row, lambda cell: cell.gpu_own_copy_ns))
        crossing = sum(_total(row, lambda cell: cell.gpu_own_host_copy_ns) for row in job.rows)
        advice = (
            "Try pinned memory with non_blocking=True on a stream of its own."
            if 2 * crossing > cost
            else "Look for clone(), cat() or contiguous() that can go."
        )
        text = f"copies memory while no kernel runs, for {job.cost(cost)}. {advice}"
        yield job.finding("copies", row, cost, text)


def _exposed(job: _Job) -> float:
    if job.report.clock == "gpu":
        return max((device.comm_ns or 0 for device in job.rank.devices or ()), default=0)
    return sum(row._split.comm_ns for row in job.rows if row.parent is None)


def exposed_comm(jobs: Sequence[_Job]) -> Iterator[Finding]:
    """Of the rank that waits least. What the others wait longer is a straggler's doing."""
    job = min(jobs, key=lambda job: job.rank._per_step(_exposed(job)))
    if job.is_notable(cost := _exposed(job)):
        row, _ = job.blame(lambda row: row._sum(job.report.clock, "_own_comm"))
        text = (
            f"communicates while nothing is computed, for {job.cost(cost)}. If no other rank is "
            "slower, try more work for each exchange: larger batches, or accumulation in no_sync()."
        )
        yield job.finding("exposed_comm", row, cost, text)


def straggler(jobs: Sequence[_Job]) -> Iterator[Finding]:
    report = jobs[0].report
    if len(report.ranks) < 2:
        return
    ranks = {rank.rank: rank for rank in report.ranks}
    own = {row.id: ranks[row.rank]._per_step(tree.own_compute(row, report)) for row in report.rows}
    totals: Counter[int] = Counter(dict.fromkeys(ranks, 0))
    for each in report.rows:
        totals[each.rank] += round(own[each.id])
    (slowest, time), *others = totals.most_common()
    job = next(job for job in jobs if job.rank.rank == slowest)
    excess = (time - statistics.median(time for _, time in others)) * max(job.rank.steps, 1)
    if job.is_notable(excess):
        usual = {
            row.id: statistics.median([own[r.id] for r in group if r is not row] or [0])
            for group in tree.across_ranks(report)
            for row in group
            if row.rank == slowest
        }
        row, _ = job.blame(lambda row: max(own[row.id] - usual[row.id], 0))
        text = (
            f"makes this rank slower than the others, by {job.cost(excess)}. "
            "Check whether its inputs are larger, or its device is throttled."
        )
        yield job.finding("straggler", row, excess, text)


def recompute(job: _Job) -> Iterator[Finding]:
    own = split.without_children(job.rows)
    if job.is_notable(sum(each.recompute_ns for each in own.values()), 1.5 * _NOTABLE):
        row, cost = job.blame(lambda row: own[row.id].recompute_ns, 1.5 * _NOTABLE)
        text = (
            f"runs its forward again for checkpointing, for {job.cost(cost)}. "
            "If memory allows, checkpoint fewer blocks."
        )
        yield job.finding("recompute", row, cost, text)


def full_precision(job: _Job) -> Iterator[Finding]:
    row, cost = job.blame(
        lambda row: _total(row, lambda cell: cell.gpu_own_float32_ns), 2 * _NOTABLE
    )
    if job.is_notable(cost, 2 * _NOTABLE):
        text = (
            f"multiplies matrices in full float32, for {job.cost(cost)}. "
            "Try torch.autocast, so that they run on tensor cores."
        )
        yield job.finding("full_precision", row, cost, text)


def memory_peak(job: _Job) -> Iterator[Finding]:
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
        yield job.finding("memory_peak", asking, rank.wall_ns, f"{text}{most}. {advice}")
        return
    # That a whole model holds the activations is no news. One layer of it holding them is.
    is_inner = row is not None and row._is_layer and "." in row.name and "*" not in row.name
    has_layers = any(each.parent == (row and row.id) and each._is_layer for each in job.rows)
    held = min(held, holders.other) if holders else held
    if is_inner and not has_layers and held >= max(0.4 * rank.memory_peak_bytes, _SMALLEST_SPIKE):
        text = f"holds {size(held)} of the peak of {peak}. Try running it on chunks of its input."
        yield job.finding("memory_peak", row, 0, text)


_OF_ONE_RANK = data_wait, host_sync, launch_bound, copies, recompute, full_precision, memory_peak
_OF_ALL_RANKS = exposed_comm, straggler


def _of_one_kind(report: Report) -> list[Finding]:
    # Folded, so that what thirty equal blocks each do a little of is seen as one thing.
    report = views.with_blocks_folded(replace(report, rows=with_helpers_under_callers(report.rows)))
    rows = tree.by_rank(report.rows)
    jobs = [_Job(report, rank, rows[rank.rank]) for rank in report.ranks]
    found = [finding for job in jobs for find in _OF_ONE_RANK for finding in find(job)]
    found += (finding for find in _OF_ALL_RANKS for finding in find(jobs))
    found.sort(key=_costliest_first)
    # Ranks mostly have the same troubles, so each code is told of the one that has it worst.
    worst = {finding.code: finding.rank for finding in reversed(found)}
    return [finding for finding in found if finding.rank == worst[finding.code]][:MOST_FINDINGS]


def _costliest_first(finding: Finding) -> int:
    return -finding.cost_ns


def findings_of(report: Report) -> list[Finding]:
    found = (finding for part in kinds.of_steps(report) for finding in _of_one_kind(part))
    return sorted(found, key=_costliest_first)
