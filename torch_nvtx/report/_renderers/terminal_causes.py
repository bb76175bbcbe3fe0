"""What stands under the table of times: FLOPs and memory, where there are any."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from rich.text import Text

from .._analysis import rates
from .._model import Rank, Report, Row
from .._text import rounded, size, with_prefix
from .columns import whole, whole_cells
from .grid import Line, grid
from .outline import outline

# A row with less of the time or of the memory than this is not listed again.
_SMALLEST_SHARE = 0.01


def _with_ancestors(rows: Sequence[Row], is_wanted: Callable[[Row], bool]) -> list[Row]:
    kept: set[int | None] = set()
    for row in reversed(rows):
        if row.id in kept or is_wanted(row):
            kept |= {row.id, row.parent}
    return [row for row in rows if row.id in kept]


def _table(
    rows: Sequence[Row], figures: Callable[[Row], dict[str, str]], width: int
) -> Iterator[Text]:
    lines = [Line(entry.name, entry.depth, figures(entry.rows[0])) for entry in outline(rows)]
    titles = [*lines[0].figures] if lines else []
    if used := [title for title in titles if any(line.figures[title] for line in lines)]:
        yield from grid("Range", used, lines, width)
    yield Text()


def _rate(number: float) -> str:
    return rounded(number) if number >= 0.001 else "<0.001"


def work(report: Report, rank: Rank, shown: Sequence[Row], width: int) -> Iterator[Text]:
    if not any(cell.flops or cell.bytes for row in shown for _, cell in row._cells()):
        return

    recomputed = rates.recompute_in_backward(report.rows)

    def figures(row: Row) -> dict[str, str]:
        cells = whole_cells(row)
        times = [rates.working_ns(cell, report.clock) for cell in cells]
        flops, traffic, time = whole(row, "flops"), whole(row, "bytes"), sum(times)
        at_peak = sum((cell.peak_share or 0) * t for cell, t in zip(cells, times, strict=True))
        has_share = at_peak and all(cell.peak_share or cell.flops == 0 for cell in cells)
        directions = {"Forward": row.forward, "Backward": row.backward} if row._is_layer else {}
        counts = {title: cell.flops for title, cell in directions.items() if cell}
        if backward := counts.get("Backward"):
            counts["Backward"] = backward - recomputed[row.id]
        if not all(rates.is_counted(cell, report.clock) for cell in cells):
            flops = None
        return {
            **dict.fromkeys(("Forward", "Backward"), ""),
            **{
                k: "?" if n is None else with_prefix(rank._per_step(n))
                for k, n in counts.items()
                if n != 0
            },
            "TFLOP/s": _rate(flops / time / 1000) if flops and time else "",
            "GB/s": _rate(traffic / time) if traffic and time else "",
            "Peak": f"{at_peak / time:.0%}" if has_share else "",
            "Bound": "/".join(dict.fromkeys(cell.bound for cell in cells if cell.bound)),
        }

    title = "FLOPs per step" if rank.steps else "FLOPs"
    if rank.flops_by_type:
        title += (
            f": {with_prefix(rank._per_step(sum(rank.flops_by_type.values())))} without recompute"
        )
    if rank.mfu is not None:
        title += f", an MFU of {rank.mfu:.1%}"
    least = _SMALLEST_SHARE * rank._whole(report.clock)

    def has_figures(row: Row) -> bool:
        return row._split._total >= least and any(
            v for k, v in figures(row).items() if k != "Bound"
        )

    if (rows := _with_ancestors(shown, has_figures)) or rank.flops_by_type:
        yield Text(title, "bold")
        yield from _table(rows, figures, width)


def memory(report: Report, rank: Rank, top: int, width: int) -> Iterator[Text]:
    peak, holders = rank.memory_peak_bytes, rank.memory_at_peak
    if peak is None:
        return

    def amounts(row: Row) -> dict[str, float]:
        kept = row.forward.memory_kept_bytes if row.forward and row._is_layer else None
        return {
            "Kept": rank._per_step(kept or 0),
            "Highest rise": max((c.memory_peak_bytes or 0 for _, c in row._cells()), default=0),
            "At the peak": row.memory_at_peak_bytes or 0,
        }

    def figures(row: Row) -> dict[str, str]:
        return {title: size(amount) if amount else "" for title, amount in amounts(row).items()}

    moment = "when it ran out" if rank.memory_refused_bytes else "at its peak"
    yield Text(f"Memory {moment}: {size(peak)}", "bold")
    parts = {name: n for name, n in asdict(holders).items() if n} if holders else {}
    if parts.keys() - {"other"}:
        yield Text(", ".join(f"{name} {size(n)}" for name, n in parts.items()))
    rows, least = [row for row in report.rows if row.rank == rank.rank], _SMALLEST_SHARE * peak
    largest = {row.id: max(amounts(row).values()) for row in rows}
    kept = set(sorted(largest, key=lambda id_: -largest[id_])[:top])
    large = _with_ancestors(rows, lambda row: row.id in kept and largest[row.id] >= least)
    yield from _table(large, figures, width)
