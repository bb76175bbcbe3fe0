"""The view by kernel: each class, its kernels, and the rows that launched each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._errors import Error
from .._model import Cell, Kernel, Phase, Rank, Report, Row
from . import tree

CLASS_DOMAIN, KERNEL_DOMAIN = "Kernel class", "Kernel"
_NO_RANGE = "(in no range)"

# The domain and name of a class, then of a kernel, then of a row.
_Path = tuple[tuple[str, str], ...]


def _launches(rank: Rank, rows: Sequence[Row]) -> Iterator[tuple[tuple[str, str], Phase, Kernel]]:
    for row in rows:
        for phase, cell in row._cells():
            yield from (((row.domain, row.name), phase, k) for k in cell.own_kernels or ())
    yield from ((("", _NO_RANGE), "forward", kernel) for kernel in rank.unattributed_kernels)


def _cell(calls: int, time: int, path: _Path, rank: Rank) -> Cell:
    own = time * (len(path) == 3)
    communicates = path[0][1] == "communication"
    gpu = time, own, time * communicates, own * communicates, None, calls
    return Cell(calls, 0, 0, 0, 0, None, *gpu, share=time / max(rank.gpu_ns, 1))


def _rows(rank: Rank, rows: Sequence[Row], first_id: int) -> list[Row]:
    sums: defaultdict[_Path, dict[Phase, tuple[int, int]]] = defaultdict(dict)
    for row, phase, kernel in _launches(rank, rows):
        whole = (CLASS_DOMAIN, kernel.kernel_class), (KERNEL_DOMAIN, kernel.name), row
        for phases in (sums[whole[:end]] for end in (1, 2, 3)):
            calls, time = phases.get(phase, (0, 0))
            phases[phase] = calls + kernel.calls, time + kernel.gpu_ns
    times = {path: sum(time for _, time in phases.values()) for path, phases in sums.items()}

    def place(path: _Path) -> list[tuple[int, _Path]]:
        return [(-times[path[:end]], path[:end]) for end in range(1, len(path) + 1)]

    made: dict[_Path, Row] = {}
    for id_, path in enumerate(sorted(sums, key=place), first_id):
        parent = made[path[:-1]].id if len(path) > 1 else None
        made[path] = new = Row(id_, parent, rank.rank, *path[-1], None, None, None, None)
        new.role, new.share = "range", times[path] / max(rank.gpu_ns, 1)
        for phase, (calls, time) in sums[path].items():
            setattr(new, phase, _cell(calls, time, path, rank))
    return [*made.values()]


def by_kernel(report: Report) -> Report:
    """Its rows have no split, and their calls are launches. Findings then name no row."""
    if report.clock != "gpu":
        raise Error("the profile holds no GPU work, so it has no view by kernel")
    if not any(rank.kernel_classes for rank in report.ranks):
        raise Error(
            "an earlier release saved this report with only its top kernels. Read the profile."
        )
    own = sum(row._sum("gpu", "_own") for row in report.rows)
    if own + report.gpu_unattributed_ns < report.gpu_ns:
        raise Error("this report was saved with --top, and has lost kernels. Read the profile.")
    rows: list[Row] = []
    by_rank = tree.by_rank(report.rows)
    for rank in report.ranks:
        rows += _rows(rank, by_rank[rank.rank], len(rows))
    return replace(report, rows=rows, view="kernel")
