"""Reports and comparisons as tables."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from .._analysis import tree, views
from .._analysis.compare import Diff
from .._match import TOP_KERNELS
from .._model import Clock, Kernel, Rank, Report, Row
from .._text import counted, duration, milliseconds, printable, short_kernel

_MAX_RANK_TABLES = 4
_MAX_INDENT = 20
_MAX_NAME = 120


def _table(title: str, names: Sequence[str], figures: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, title=Text(title), title_justify="left", show_edge=False)
    table.title_style, table.pad_edge, table.collapse_padding = "bold", False, True
    table.min_width = len(title)
    for name in names:
        table.add_column(name, overflow="fold")
    for name in figures:
        table.add_column(name, justify="right", no_wrap=True)
    return table


def _name(name: str, depth: int = 0) -> Text:
    shown = name if len(name) <= _MAX_NAME else name[: _MAX_NAME - 3] + "..."
    return Text("  " * min(depth, _MAX_INDENT) + (printable(shown) or "(no name)"))


def _short_name(row: Row, names: dict[int, str]) -> str:
    """A fused kernel's layers, without the name of the layer that they are all in."""
    if row.domain != "Fused":
        return row.name
    prefix = "" if row.parent is None else f"{names[row.parent]}."
    return "fused: " + " + ".join(part.removeprefix(prefix) for part in row.name.split(" + "))


def _unit(clock: Clock, steps: int) -> str:
    return f"{clock.upper()} ms per step" if steps else f"{clock.upper()} ms in all"


def _columns(report: Report, rank: Rank, rows: list[Row]) -> dict[str, Callable[[Row], str]]:
    clock, is_flat = report.clock, views.is_flat(report.view)

    def time(nanoseconds: float) -> str:
        return milliseconds(rank._per_step(nanoseconds))

    def phase_column(phase: str, clock: Clock) -> Callable[[Row], str]:
        return lambda row: time(cell._compute(clock)) if (cell := row._shown(phase)) else ""

    def calls(row: Row) -> str:
        most = max((cell.calls for _, cell in row._cells()), default=0)
        return f"{rank._per_step(most):,.2f}".removesuffix(".00")

    def share(row: Row) -> str:
        own = views.own_compute(row, report) / max(rank._whole(clock), 1)
        return f"{own if is_flat else row.share:.1%}"

    phases = [phase for phase in ("recompute", "backward") if any(r._shown(phase) for r in rows)]
    columns: dict[str, Callable[[Row], str]] = {"Calls": calls}
    columns |= {phase.title(): phase_column(phase, clock) for phase in ("forward", *phases)}
    if any(row._sum(clock, "_comm") for row in rows):
        communication = tree.totals(rows, clock, "_comm")
        columns["Comm"] = lambda row: time(ns) if (ns := communication[row.id]) else ""
    columns["Own"] = lambda row: time(views.own_compute(row, report))
    columns["Own share" if is_flat else "Share"] = share
    if clock == "gpu":
        columns["CPU fwd"] = phase_column("forward", "cpu")
        if "backward" in phases:
            columns["CPU bwd"] = phase_column("backward", "cpu")
    return columns


def _top_kernels(kernels: Sequence[Kernel], rank: Rank, count: int, depth: int) -> Iterator[Text]:
    times: Counter[str] = Counter()
    for kernel in kernels:
        times[kernel.name] += kernel.gpu_ns
    for name, time in times.most_common(count):
        text = _name(f"- {duration(rank._per_step(time))} {short_kernel(name)}"[:90], depth)
        text.stylize("dim")
        yield text


def _layers(report: Report, rank: Rank, kernels: int) -> Table:
    rows = [row for row in report.rows if row.rank == rank.rank]
    columns = _columns(report, rank, rows)
    title = _unit(report.clock, rank.steps)
    if rank.steps:
        each = duration(rank._per_step(rank.wall_ns))
        title += f", from {counted(rank.steps, 'step')} of {each}"
    if len(report.ranks) > 1 or rank.rank:
        title = f"Rank {rank.rank}: {title}"
    table = _table(title, ["Class" if report.view == "class" else "Range"], list(columns))
    parents = {row.parent for row in rows}
    names = {row.id: row.name for row in rows}
    for row, depth in tree.depth_first(rows):
        table.add_row(
            _name(_short_name(row, names), depth), *(column(row) for column in columns.values())
        )
        if row.id not in parents:
            found = [kernel for _, cell in row._cells() for kernel in cell.kernels]
            for line in _top_kernels(found, rank, kernels, depth + 1):
                table.add_row(line)
    if time := rank.gpu_unattributed_ns:
        share = f"{time / max(rank.gpu_ns, 1):.1%}"
        figures = {"Own": milliseconds(rank._per_step(time)), "Share": share, "Own share": share}
        table.add_row(Text("(in no range)"), *(figures.get(name, "") for name in columns))
        for line in _top_kernels(
            rank.unattributed_kernels, rank, kernels if rows else TOP_KERNELS, 1
        ):
            table.add_row(line)
    return table


def _ranks(report: Report) -> Table:
    figures = {"Wall": "wall_ns"}
    if report.clock == "gpu":
        figures |= {"GPU": "gpu_ns", "Comm": "gpu_comm_ns", "GPU idle": "gpu_idle_ns"}
    table = _table(
        f"Ranks, ms {'per step' if report.steps else 'in all'}", [], ["Rank", "Steps", *figures]
    )
    for rank in report.ranks:
        times = (milliseconds(rank._per_step(getattr(rank, key))) for key in figures.values())
        table.add_row(str(rank.rank), str(rank.steps), *times)
    return table


def _slowest(report: Report) -> Table:
    title = f"Slowest rank, {_unit(report.clock, report.steps)} without communication"
    table = _table(title, ["Range"], ["Rank", "Its time", "Median", "Fastest"])
    times = tree.compute_per_step(report)
    groups = tree.across_ranks(report)
    first_of = {row.id: group[0].id for group in groups for row in group}
    merged = {group[0].id: group for group in groups}
    outline = [
        replace(group[0], parent=None if group[0].parent is None else first_of[group[0].parent])
        for group in groups
    ]
    for row, depth in tree.depth_first(outline):
        slowest = max(merged[row.id], key=lambda member: times[member.id])
        values = [times[member.id] for member in merged[row.id]]
        figures = map(milliseconds, (max(values), statistics.median(values), min(values)))
        table.add_row(_name(row.name, depth), str(slowest.rank), *figures)
    return table


def report(report: Report, kernels: int, every_rank: bool) -> Iterator[RenderableType]:
    notes, shown = list(report.notes), report.ranks
    if len(shown) > _MAX_RANK_TABLES and not every_rank:
        times = tree.compute_per_step(report)
        roots = Counter[int]()
        for row in report.rows:
            roots[row.rank] += round(times[row.id]) if row.parent is None else 0
        shown = [max(shown, key=lambda rank: roots[rank.rank])]
        notes.append("The layers shown are those of the slowest rank. Choose others with --rank.")
    for rank in shown:
        yield from (_layers(report, rank, kernels), "")
    if len(report.ranks) > 1:
        yield from (_slowest(report), "", _ranks(report), "")
    yield from (Text(printable(note)) for note in notes)


def _side(mean: float | None, deviation: float | None) -> str:
    if mean is None:
        return ""
    return milliseconds(mean) + ("" if deviation is None else f" ± {milliseconds(deviation)}")


def diff(diff: Diff, top: int) -> Iterator[RenderableType]:
    has_ranks = len({change.rank for change in diff.changes}) > 1
    steps = f"{diff.before_steps:,} and {counted(diff.after_steps, 'step')}"
    title = f"{_unit(diff.clock, 1)}, from {steps}"
    table = _table(
        title, ["Range", "Phase"], ["Rank"] * has_ranks + ["Before", "After", "Change", "%", ""]
    )
    ordered = sorted(diff.changes, key=lambda change: (bool(change.path), -abs(change.change_ns)))
    shown = ordered[: top + sum(not change.path for change in ordered)]
    for change in shown:
        percent = "" if change.percent is None else f"{change.percent:+.1f}"
        verdict = "slower" if change.change_ns > 0 else "faster"
        verdict = (
            "new" if change.before_ns is None else "gone" if change.after_ns is None else verdict
        )
        style = "red" if change.change_ns > 0 else "green"
        table.add_row(
            _name(change.path[-1] if change.path else "(whole step)"),
            change.phase if change.path else "",
            *[str(change.rank)] * has_ranks,
            _side(change.before_ns, change.before_sd_ns),
            _side(change.after_ns, change.after_sd_ns),
            milliseconds(change.change_ns, "+"),
            percent,
            Text(verdict, style) if change.is_clear else "",
        )
    yield from (table, "")
    if hidden := len(ordered) - len(shown):
        yield Text(f"Not shown: {counted(hidden, 'smaller change')}. Raise --top to see more.")
    yield from (Text(printable(note)) for note in diff.notes)
