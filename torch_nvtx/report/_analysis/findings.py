"""What costs a job the most, and what to try. A finding is a pure function of sums and replays."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from .._costs.peaks import peaks_of
from .._model import Cell, Finding, Rank, Report, Row
from .._text import duration, size
from . import kinds, split, tree, views
from .names import with_helpers_under_callers
from .replay import Change, Replay, kind_of

MOST_FINDINGS = 5
# A cure that gains less of the step than this is not worth making.
_LEAST_GAIN = 0.03
# With no replay, a cost may be hidden behind other work, so it must be this large.
_NOTABLE = 0.1
# A row takes the blame if it has more than this of the whole amount.
_MOST = 0.5
# Idle time of more than this for each kernel is not spent on launching them.
_LONGEST_LAUNCH_NS = 500_000
_SMALLEST_SPIKE = 32 << 20
# Half precision has twice the peak of TF32, and attention in float32 does three TF32 products for
# each. Plain float32 products gain what the device's peaks allow, and no more than that either.
_GAIN_OVER_TF32, _GAIN_OF_ATTENTION, _USUAL_GAIN = 2, 6, 4

# A finding, and the change that cures it if a replay can tell.
_Found = Iterator[tuple[Finding, Change | None]]


def _without(cause: str) -> Change:
    return Change(frozenset([cause]))


@dataclass
class _Job:
    """One rank's steps of one kind."""

    report: Report
    rank: Rank
    rows: list[Row]
    replay: Replay | None  # if it gives the measured step

    def is_notable(self, time: float, share: float = _NOTABLE) -> bool:
        return time > 0 and time >= (_LEAST_GAIN if self.replay else share) * self.rank.wall_ns

    @property
    def only_captures(self) -> bool:
        """Whether the GPU idles because launches go into a CUDA graph."""
        has_captures = self.rank.caveats is not None and self.rank.caveats.has_captures
        return has_captures and self.rank.gpu_ns < self.rank.wall_ns / 100

    @property
    def hides_the_cpu(self) -> bool:
        """Whether it shows only steps and launches, so that a wait looks like the CPU's work."""
        syncs = sum(_total(row, lambda cell: cell.syncs) for row in self.rows)
        return self.report.clock == "gpu" and len(self.rows) == 1 and not syncs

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
        kind = kind_of(self.report)
        return Finding(
            code, self.rank.rank, row.id if row else None, round(cost), f"{subject} {text}", kind
        )


def _total(row: Row, figure: Callable[[Cell], int | None]) -> int:
    return sum(figure(cell) or 0 for _, cell in row._cells())


def data_wait(job: _Job) -> _Found:
    waits = {row.id: row.forward.cpu_ns for row in job.rows if row.role == "data" and row.forward}
    on_gpu = job.report.clock == "gpu"
    cost = job.rank.gpu_idle_data_ns if on_gpu else max(waits.values(), default=0)
    if waits and job.is_notable(cost):
        row = max((row for row in job.rows if row.id in waits), key=lambda row: waits[row.id])
        evidence = "keeps the GPU idle for" if on_gpu else "keeps the loop waiting for"
        advice = "Try more DataLoader workers" + (", and pin_memory=True." if on_gpu else ".")
        yield (
            job.finding("data_wait", row, cost, f"{evidence} {job.cost(cost)}. {advice}"),
            _without("data"),
        )


def host_sync(job: _Job) -> _Found:
    costs = {row.id: _total(row, lambda cell: cell.gpu_own_idle_sync_ns) for row in job.rows}
    if not job.is_notable(sum(costs.values()), _NOTABLE / 2):
        return
    row = max(job.rows, key=lambda row: costs[row.id])
    below = (child for child in job.rows if child.parent == row.id)
    count = _total(row, lambda c: c.syncs) - sum(_total(r, lambda c: c.syncs) for r in below)
    times = job.rank._per_step(max(count, 1))
    often = "once" if times == 1 else f"{times:.3g} times"
    text = (
        f"waits for the GPU {often}{' a step' if job.rank.steps else ''}, and the GPU then idles "
        f"{job.cost(costs[row.id])}. Look for .item(), .cpu(), a printed tensor or synchronize(), "
        "and do it less often."
    )
    yield job.finding("host_sync", row, costs[row.id], text), _without("syncs")


def launch_bound(job: _Job) -> _Found:
    if job.report.cpu_is_inflated or job.only_captures:
        return
    in_data: set[int | None] = set()
    for each in job.rows:
        if each.role == "data" or each.parent in in_data:
            in_data.add(each.id)

    def idle(row: Row) -> int:
        return 0 if row.id in in_data else _total(row, lambda cell: cell.gpu_own_idle_launch_ns)

    row, cost = job.blame(idle, 1.5 * _NOTABLE)
    cost = min(cost, job.rank.gpu_idle_ns)
    # Beside a longer wait for data, faster launches gain mostly by hiding that wait.
    if job.is_notable(cost, 1.5 * _NOTABLE) and cost >= job.rank.gpu_idle_data_ns:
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
        yield job.finding("launch_bound", row, cost, text), _without("launches")


def copies(job: _Job) -> _Found:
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
        yield (
            job.finding("copies", row, cost, text),
            _without("copies" if 2 * crossing > cost else "all copies"),
        )


def _exposed(job: _Job) -> float:
    if job.report.clock == "gpu":
        alone = max((device.comm_ns or 0 for device in job.rank.devices or ()), default=0)
        return min(alone, (job.rank.gpu_comm_ns or 0) - (job.rank.comm_wait_ns or 0))
    return sum(row._split.comm_ns for row in job.rows if row.parent is None)


def exposed_comm(jobs: Sequence[_Job]) -> _Found:
    """Of the rank that waits least. Waiting for another rank is a straggler's doing."""
    job = min(jobs, key=lambda job: job.rank._per_step(_exposed(job)))
    if job.is_notable(cost := _exposed(job)):
        row, _ = job.blame(lambda row: row._sum(job.report.clock, "_own_comm"))
        text = (
            f"communicates while nothing is computed, for {job.cost(cost)}. If no other rank is "
            "slower, try more work for each exchange: larger batches, or accumulation in no_sync()."
        )
        yield job.finding("exposed_comm", row, cost, text), _without("transfers")


def _own_critical(jobs: Sequence[_Job]) -> dict[int, float]:
    """Per step, without communication, in which the other ranks wait."""
    own: dict[int, float] = {}
    for job in jobs:
        times = {row.id: row.critical_ns or 0 for row in job.rows}
        for row in job.rows:
            times[row.id] -= row._sum(job.report.clock, "_own_comm")
            if row.parent is not None:
                times[row.parent] -= row.critical_ns or 0
        own |= {id_: job.rank._per_step(max(time, 0)) for id_, time in times.items()}
    return own


def straggler(jobs: Sequence[_Job]) -> _Found:
    """The rank that others wait for most, or with no collectives the one that computes most."""
    report, replay = jobs[0].report, jobs[0].replay
    if len(jobs) < 2:
        return
    cure = _without("stragglers") if replay and replay.has_meetings else None
    if replay and cure:
        own = _own_critical(jobs)
        lateness = replay.outcome(report, cure).lateness
        times = {job.rank.rank: job.rank._per_step(lateness[job.rank.rank]) for job in jobs}
    else:
        own = {
            r.id: job.rank._per_step(tree.own_compute(r, report)) for job in jobs for r in job.rows
        }
        times = {job.rank.rank: sum(own[row.id] for row in job.rows) for job in jobs}
    job = max(jobs, key=lambda job: times[job.rank.rank])
    usual = statistics.median(time for rank, time in times.items() if rank != job.rank.rank)
    excess = (times[job.rank.rank] - usual) * max(job.rank.steps, 1)
    if excess >= (_LEAST_GAIN if cure else _NOTABLE) * job.rank.wall_ns > 0:
        elsewhere = {
            row.id: statistics.median([own[r.id] for r in group if r is not row] or [0])
            for group in tree.across_ranks(report)
            for row in group
            if row.rank == job.rank.rank
        }
        row, _ = job.blame(lambda row: max(own[row.id] - elsewhere[row.id], 0))
        text = (
            f"makes this rank slower than the others, by {job.cost(excess)}. "
            "Check whether its inputs are larger, or its CPU or device is slowed down."
        )
        yield job.finding("straggler", row, excess, text), cure


def recompute(job: _Job) -> _Found:
    own = split.without_children(job.rows)
    if job.is_notable(sum(each.recompute_ns for each in own.values()), 1.5 * _NOTABLE):
        row, cost = job.blame(lambda row: own[row.id].recompute_ns, 1.5 * _NOTABLE)
        text = (
            f"runs its forward again for checkpointing, for {job.cost(cost)}. "
            "If memory allows, checkpoint fewer blocks."
        )
        yield job.finding("recompute", row, cost, text), _without("recompute")


def _gain_over_float32(rank: Rank) -> float:
    peaks = peaks_of(rank.devices[0].name if rank.devices else None, None, None).tflops
    if "float16" not in peaks or "float32" not in peaks:
        return _USUAL_GAIN
    return min(round(peaks["float16"] / peaks["float32"]), _GAIN_OF_ATTENTION)


def full_precision(job: _Job) -> _Found:
    keys = "gpu_own_float32_ns", "gpu_own_tf32_ns", "gpu_own_float32_attention_ns"
    times = {row.id: [_total(row, attrgetter(key)) for key in keys] for row in job.rows}
    row, cost = job.blame(lambda row: sum(times[row.id]), 2 * _NOTABLE)
    if job.is_notable(cost, 2 * _NOTABLE):
        totals = [*map(sum, zip(*times.values(), strict=True))]
        gains = _gain_over_float32(job.rank), _GAIN_OVER_TF32, _GAIN_OF_ATTENTION
        most = totals.index(max(totals))
        what = (
            "multiplies matrices in full float32",
            "multiplies matrices in TF32",
            "computes attention in float32",
        )[most]
        text = (
            f"{what}, for {job.cost(cost)}. Try torch.autocast: in half precision that could run "
            f"{gains[most]} times as fast."
        )
        yield job.finding("full_precision", row, cost, text), Change(by_precision=gains)


def memory_peak(job: _Job) -> _Found:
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


_OF_ONE_RANK = data_wait, host_sync, launch_bound, copies, recompute, full_precision, memory_peak
_OF_ALL_RANKS = exposed_comm, straggler
_MAY_BE_LATENESS = ("data_wait", "host_sync", "launch_bound", "copies")


def _with_gain(finding: Finding, cure: Change | None, job: _Job) -> Finding:
    if job.replay is None or cure is None:
        return finding
    after = job.replay.outcome(job.report, cure).step_ns
    gain = (job.replay.replayed(job.report) - after) * max(job.report.steps, 1)
    if gain < _LEAST_GAIN * job.rank.wall_ns <= finding.cost_ns / 10 and job.hides_the_cpu:
        path = job.replay.outcome(job.report, cure, with_path=True).path
        if path is not None and path._largest == "cpu":
            return finding
    text = f"With that cured, {'a step' if job.rank.steps else 'all'} would take {duration(after)}."
    return replace(
        finding, text=f"{finding.text} {text}", step_after_ns=round(after), gain_ns=round(gain)
    )


def _of_one_kind(report: Report, replay: Replay | None) -> list[Finding]:
    # Folded, so that what thirty equal blocks each do a little of is seen as one thing.
    report = views.with_blocks_folded(replace(report, rows=with_helpers_under_callers(report.rows)))
    replay = replay if replay and replay.is_faithful(report) else None
    rows = tree.by_rank(report.rows)
    jobs = [_Job(report, rank, rows[rank.rank], replay) for rank in report.ranks]
    found = [each for job in jobs for find in _OF_ONE_RANK for each in find(job)]
    found += (each for find in _OF_ALL_RANKS for each in find(jobs))
    by_code = defaultdict(list)
    for each in sorted(found, key=lambda each: -each[0].cost_ns):
        by_code[each[0].code].append(each)
    # Ranks mostly have the same troubles, so each code is told of the one that has it worst. What
    # the straggler has and most others have not is its lateness, and is told once.
    late = next((finding.rank for finding, _ in by_code.get("straggler", ())), None)
    chosen = []
    for code, ((worst, cure), *others) in by_code.items():
        alike = 1 + sum(2 * other.cost_ns >= worst.cost_ns for other, _ in others)
        if worst.rank != late or 2 * alike > len(jobs) or code not in _MAY_BE_LATENESS:
            chosen.append(_with_gain(worst, cure, jobs[0]))
    least = _LEAST_GAIN * replay.replayed(report) * max(report.steps, 1) if replay else 0
    worthwhile = [each for each in chosen if each.gain_ns is None or each.gain_ns >= least]
    return sorted(worthwhile, key=lambda each: -each._weight)[:MOST_FINDINGS]


def findings_of(report: Report, replay: Replay | None) -> list[Finding]:
    found = (each for part in kinds.of_steps(report) for each in _of_one_kind(part, replay))
    return sorted(found, key=lambda each: -each._weight)
