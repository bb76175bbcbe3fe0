"""Reports as tables."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.text import Text

from .._analysis import kinds, split, tree, views
from .._match import TOP_KERNELS
from .._metrics import CALLS, OF_SPLIT, SHARE
from .._model import Kernel, Rank, Report, Row
from .._text import counted, duration, milliseconds, printable, unit
from . import terminal_causes
from .columns import OPTIONAL
from .grid import Line, grid
from .kernel_names import shortened
from .outline import outline

_MAX_RANK_TABLES = 4


@dataclass(frozen=True)
class Asked:
    top: int
    kernels: int
    columns: Sequence[str]
    every_rank: bool


def _rank_name(rank: Rank) -> str:
    return f"{rank.rank}{'?' if rank.rank_known is False else ''}"


def _kind_name(report: Report) -> str:
    return next((kind.name for kind in report.kinds if kind.name != "step"), "")


def _heading(report: Report, rank: Rank, names_rank: bool) -> Iterator[Text]:
    title = unit(report.clock, rank.steps)
    if rank.steps:
        title += f", from {counted(rank.steps, 'step')}"
    labels = [*filter(None, [_kind_name(report)])] + [f"Rank {_rank_name(rank)}"] * names_rank
    yield Text(printable(f"{', '.join(labels)}: {title}" if labels else title), "bold")
    if rank.step_ns and len(rank.step_ns) > 1:
        low, high = map(milliseconds, (min(rank.step_ns), max(rank.step_ns)))
        median = duration(statistics.median(rank.step_ns))
        yield Text(f"The median step takes {median}, and they range from {low} to {high} ms.")
    elif rank.steps:
        yield Text(f"A step takes {duration(rank._per_step(rank.wall_ns))}.")
    if devices := rank.devices:
        idle = (f"{d.idle_ns / max(d.idle_ns + d.busy_ns, 1):.0%} on GPU {d.id}" for d in devices)
        yield Text(f"Idle time: {', '.join(idle)}.")


def _kernel_lines(kernels: Sequence[Kernel], rank: Rank, count: int, depth: int) -> Iterator[Line]:
    times: Counter[str] = Counter()
    for kernel in kernels:
        times[kernel.name] += kernel.gpu_ns
    top = times.most_common(count)
    names = shortened([name for name, _ in top])
    for name, time in top:
        yield Line(f"- {duration(rank._per_step(time))} {names[name]}", depth, style="dim")


def _own_kernels(row: Row) -> Iterator[Kernel]:
    for _, cell in row._cells():
        if cell.own_kernels is not None:
            yield from cell.own_kernels
        elif cell.gpu_own_ns == cell.gpu_ns:  # an older report has only those with the children's
            yield from cell.kernels


def _layers(
    report: Report, shown: Sequence[Row], rank: Rank, asked: Asked, width: int
) -> Iterator[Text]:
    rows, is_flat = [row for row in shown if row.rank == rank.rank], views.is_flat(report.view)
    whole, share = views.whole_time(report, rank), "Own share" if is_flat else SHARE.title
    cpu_title = "Own CPU" if is_flat else "CPU"
    parts = [m for m in OF_SPLIT if any(getattr(row._split, m.key) for row in rows)]
    cpu = split.on_clock(report.rows, "cpu") if report.clock == "gpu" else {}

    def time(nanoseconds: int) -> str:
        return milliseconds(rank._per_step(nanoseconds)) if nanoseconds else ""

    extras = {title: show for name in asked.columns for title, show in OPTIONAL[name].items()}
    kernels, lines = asked.kernels, []
    for entry in outline(rows):
        row, own = entry.rows[0], sum(views.own_compute(each, report) for each in entry.rows)
        figures = {metric.title: time(getattr(row._split, metric.key)) for metric in parts}
        figures[CALLS.title] = f"{rank._per_step(row._calls):,.2f}".removesuffix(".00")
        figures["Own"] = time(own)
        figures[share] = f"{(own if is_flat else row._split._total) / whole:.1%}"
        figures[cpu_title] = time(cpu[row.id]._total) if cpu else ""
        figures |= {title: printable(show(row, rank)) for title, show in extras.items()}
        lines.append(Line(entry.name, entry.depth, figures))
        found = [kernel for each in entry.rows for kernel in _own_kernels(each)]
        lines += _kernel_lines(found, rank, kernels, entry.depth + 1)
    if unowned := rank.gpu_unattributed_ns:
        lines.append(
            Line("(in no range)", 0, {"Own": time(unowned), share: f"{unowned / whole:.1%}"})
        )
        lines += _kernel_lines(rank.unattributed_kernels, rank, kernels if rows else TOP_KERNELS, 1)
    columns = [CALLS.title, *(metric.title for metric in parts), "Own", share]
    columns += [*([cpu_title] if cpu else []), *extras]
    spare = [cpu_title] if is_flat else [cpu_title, "Own"]
    yield from grid("Class" if report.view == "class" else "Range", columns, lines, width, spare)


def _ranks(report: Report, width: int) -> Iterator[Text]:
    keys = {"Wall": "wall_ns"}
    if report.clock == "gpu":
        keys |= {"GPU": "gpu_ns", "Comm": "gpu_comm_ns", "GPU idle": "gpu_idle_ns"}
    lines = []
    for rank in report.ranks:
        times = {title: milliseconds(rank._per_step(getattr(rank, k))) for title, k in keys.items()}
        lines.append(Line(_rank_name(rank), 0, {"Steps": str(rank.steps), **times}))
    yield Text(f"Ranks, ms {'per step' if report.steps else 'in all'}", "bold")
    yield from grid("Rank", ["Steps", *keys], lines, width)


def _slowest(report: Report, shown: Sequence[Row], width: int) -> Iterator[Text]:
    times, names = tree.compute_per_step(report), {r.rank: _rank_name(r) for r in report.ranks}
    ids = {row.id for row in shown}
    groups = {g[0].id: g for g in tree.across_ranks(report) if any(row.id in ids for row in g)}
    first_of = {row.id: first for first, group in groups.items() for row in group}
    heads = [
        replace(g[0], parent=None if g[0].parent is None else first_of[g[0].parent])
        for g in groups.values()
    ]
    columns, lines = ["Rank", "Its time", "Median", "Fastest"], []
    for entry in outline(heads):
        group = groups[entry.rows[0].id]
        slowest, values = max(group, key=lambda row: times[row.id]), [times[r.id] for r in group]
        figures = map(milliseconds, (max(values), statistics.median(values), min(values)))
        cells = dict(zip(columns, [names[slowest.rank], *figures], strict=True))
        lines.append(Line(entry.name, entry.depth, cells))
    yield Text(f"Slowest rank, {unit(report.clock, report.steps)} without communication", "bold")
    yield from grid("Range", columns, lines, width)


def _one_kind(report: Report, asked: Asked, width: int) -> Iterator[Text]:
    ranks, capped = (
        report.ranks,
        views.largest(replace(report, notes=[]), asked.top, keeps_loop=True),
    )
    notes = capped.notes
    if len(ranks) > _MAX_RANK_TABLES and not asked.every_rank:
        computed = Counter[int]()
        for row in report.rows:
            computed[row.rank] += views.own_compute(row, report)
        ranks = [max(ranks, key=lambda rank: rank._per_step(computed[rank.rank]))]
        notes.append("The layers shown are those of the slowest rank. Choose others with --rank.")
    for rank in ranks:
        yield from _heading(report, rank, len(report.ranks) > 1 or rank.rank > 0)
        yield from _layers(report, capped.rows, rank, asked, width)
        yield Text()
        shown = [row for row in capped.rows if row.rank == rank.rank]
        yield from terminal_causes.work(report, rank, shown, width)
        yield from terminal_causes.memory(report, rank, width)
    if len(report.ranks) > 1:
        yield from (*_slowest(report, capped.rows, width), Text(), *_ranks(report, width), Text())
    yield from terminal_causes.findings(report)
    if notes:
        yield from (*map(Text, notes), Text())


def report(report: Report, asked: Asked, width: int) -> Iterator[Text]:
    notable = kinds.notable(report)
    for part in [kinds.of_kind(report, kind.name) for kind in notable] or [report]:
        yield from _one_kind(part, asked, width)
    shown = {kind.name for kind in notable}
    if others := [kind for kind in report.kinds if kind.name not in shown]:
        listed = (
            f"{kind.name} ({counted(kind.steps, 'step')} of {duration(kind.wall_ns / kind.steps)})"
            for kind in others
            if kind.steps
        )
        yield Text(printable(f"Other kinds of step, shown by --kind: {', '.join(listed)}."))
    yield from (Text(printable(note)) for note in report.notes)
