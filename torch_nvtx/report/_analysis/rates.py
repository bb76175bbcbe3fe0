"""Sets FLOPs and bytes against time and the device's peaks."""

from collections import Counter
from collections.abc import Sequence

from .._costs.peaks import Peaks, peaks_of
from .._model import Bound, Cell, Clock, Rank, Report, Row

# A share above this shows that the peak is not this device's, or not this type's.
_HIGHEST_SHARE = 1.05
_MOST_UNCOUNTED = 0.05


def working_ns(cell: Cell, clock: Clock) -> int:
    return cell._time(clock) - cell._time(clock, "_comm")


def is_counted(cell: Cell, clock: Clock) -> bool:
    """Whether its FLOPs are those of nearly all its time, so that they give a rate."""
    return (cell.uncounted_ns or 0) <= _MOST_UNCOUNTED * working_ns(cell, clock)


def recompute_in_backward(rows: Sequence[Row]) -> dict[int, int]:
    """For each row, the FLOPs of its backward that are a recompute of the layers inside it."""
    below: Counter[int | None] = Counter()
    for row in reversed(rows):
        below[row.parent] += (row.recompute.flops or 0) if row.recompute else below[row.id]
    return {row.id: 0 if row.recompute else below[row.id] for row in rows}


def _peaks(report: Report, rank: Rank) -> Peaks:
    name = rank.devices[0].name if rank.devices else None
    return peaks_of(name, report.peak_tflops, report.peak_gbps)


def _share(least: float | None, time: float, report: Report) -> float | None:
    if not least or time <= 0:
        return None
    return least / time if report.peak_tflops or least / time <= _HIGHEST_SHARE else None


def _bound(
    row: Row, cell: Cell, computing: float | None, peaks: Peaks, clock: Clock
) -> Bound | None:
    is_waiting = cell.syncs or row.role == "data"
    if cell.gpu_ops and (cell.gpu_idle_ns or 0) > working_ns(cell, clock) and not is_waiting:
        return "launch"
    if computing is None or not cell.bytes or peaks.gbps is None:
        return None
    return "compute" if computing >= cell.bytes / peaks.gbps else "memory"


def fill_in(report: Report) -> Report:
    """In place, for the report's own rows and ranks."""
    peaks = {rank.rank: _peaks(report, rank) for rank in report.ranks}
    for rank in report.ranks:
        least = peaks[rank.rank].least_ns(rank.flops_by_type or {})
        if (rank.uncounted_ns or 0) > _MOST_UNCOUNTED * rank._whole(report.clock):
            least = None
        rank.mfu = _share(least, rank.wall_ns * max(len(rank.devices or ()), 1), report)
    for row in report.rows:
        for _, cell in row._cells():
            by_type = cell.flops_by_type if is_counted(cell, report.clock) else None
            least = None if by_type is None else peaks[row.rank].least_ns(by_type)
            cell.peak_share = _share(least, working_ns(cell, report.clock), report)
            cell.bound = _bound(row, cell, least, peaks[row.rank], report.clock)
    return report
