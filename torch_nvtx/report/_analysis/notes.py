"""What a reader must know besides the figures."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..._wire.facts import Gap
from .._model import Report
from .._text import counted, duration

_ABOUT_GAPS = {
    Gap.GPU_WORK: (
        "Warning: torch.profiler's buffer ran full, so some of the GPU's work is missing. Record "
        "fewer steps, or fewer threads at once."
    ),
    Gap.MEMORY_AFTER_OTHER_PROFILER: (
        "Memory is left out, because the program started a profiler of its own."
    ),
    Gap.MEMORY_IN_GRAPHS: (
        "Memory is left out, because a replayed CUDA graph reports none. Record eager steps for it."
    ),
    Gap.MEMORY_OF_OTHER_ALLOCATOR: (
        "Memory is left out, because only torch's native allocator reports it. cudaMallocAsync and "
        "pluggable ones do not."
    ),
    Gap.MEMORY_HOLDERS: (
        "Memory's peak is not divided among its holders, because weights are packed or frozen, "
        "or several threads train one model."
    ),
}


def about_gaps(gaps: set[Gap]) -> list[str]:
    return [text for gap, text in _ABOUT_GAPS.items() if gap in gaps]


def about_missing_ranks(present: Sequence[int], count: int) -> Iterator[str]:
    """`present` is in order. `count` is the size of the job, or 0 if that is not known."""
    ends = [*present, max(count, present[-1] + 1)]
    gaps = [(low + 1, high - 1) for low, high in itertools.pairwise([-1, *ends]) if high > low + 1]
    if gaps:
        listed = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in gaps)
        whole = f" of {count}" if count > present[-1] else ""
        yield f"Missing from this report: rank{'' if listed.isdecimal() else 's'} {listed}{whole}."


def _about_what_is_missing(report: Report, matched: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    def total(key: str) -> int:
        return sum(found[key] for found in matched)

    def most(key: str) -> int:
        return max(int(found[key]) for found in matched)

    if most("has_reached_limit"):
        yield "The recording ended at its limit of size, so it lacks the job's later steps."
    left_out = []
    if incomplete := most("incomplete_steps"):
        left_out.append(counted(incomplete, "incomplete step"))
    if compiling := most("compiling_steps"):
        left_out.append(f"{counted(compiling, 'step')} that compiled or captured a graph")
    if left_out and not report.steps:
        left_out.clear()
        yield "No step is complete and free of compilation, so these are totals of all there is."
    if outside := total("ranges_outside_window"):
        left_out.append(f"{counted(outside, 'range')} outside the capture window")
    if gpu := total("gpu_left_out"):
        left_out.append(f"{duration(gpu)} of GPU work beyond the steps shown")
    if left_out:
        yield f"Left out: {', '.join(left_out)}. `torch-nvtx report --whole` keeps all."
    if unclosed := total("unclosed_ranges"):
        yield f"Left out: {counted(unclosed, 'range')} that never closed."

    everything = (found["all"]["everything"] for found in matched)
    if any(name == "[graph replay]" for cell in everything if cell for name, *_ in cell[4]):
        yield "A graph replay is one piece. For its layers, give nsys --cuda-graph-trace=node."
    elif most("has_whole_replays"):
        yield (
            "The kernels of a graph's replay have no layers. For those, record it under nsys with "
            "--cuda-graph-trace=node."
        )
    if most("has_unmapped_nodes"):
        yield (
            "Some replayed kernels have no layer. The profile must hold their graph's capture, "
            "with layers annotated: record without nsys's --capture-range."
        )


def _about_flops(report: Report) -> Iterator[str]:
    if report.uncounted:
        listed = [f"{each.name[:60]} ({duration(each.time_ns)})" for each in report.uncounted[:3]]
        more = len(report.uncounted) - len(listed)
        yield (
            f"Not in the FLOPs, for want of a formula: {', '.join(listed)}"
            f"{f' and {more} more' if more else ''}. See torch_nvtx.report.register_flops."
        )
    if any(rank.flops_by_type is None and not rank.uncounted_ns for rank in report.ranks) or any(
        cell.flops is None and not cell.uncounted_ns
        for row in report.rows
        for _, cell in row._cells()
    ):
        yield (
            "Some rows have no FLOPs, since sizes were symbolic, nested, sparse, hidden by vmap, "
            "torch.func or a tensor subclass, or not recorded."
        )


def notes_about(
    report: Report, matched: Sequence[Mapping[str, Any]], from_recorder: bool
) -> Iterator[str]:
    if report.clock == "cpu" and from_recorder:
        yield "CPU time only: the built-in recorder does not see the GPU. --backend torch does."
    elif report.clock == "cpu":
        yield "CPU time only: the profile holds no GPU work. None ran, or CUDA was not traced."
    if len(report.ranks) > 1 and not all(rank.rank_known for rank in report.ranks):
        yield "A rank marked with ? did not state its number, which is only its place in the order."
    yield from _about_what_is_missing(report, matched)
    if report.cpu_is_inflated:
        yield "Recording operators or memory adds CPU time and idle time, but no GPU time."
    if any(found["has_operations"] for found in matched):
        yield from _about_flops(report)
