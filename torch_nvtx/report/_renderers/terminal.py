"""Reports as tables."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rich.text import Text

from .._analysis import kinds, outliers, split, tree, views
from .._analysis import lines as sources
from .._model import OUTSIDE, PARTS, TOP_KERNELS, Kernel, Rank, Report, Row
from .._text import counted, duration, milliseconds, printable, unit
from . import answer, terminal_causes, terminal_kernels, terminal_ranks
from .columns import OPTIONAL
from .grid import Line, grid
from .kernel_names import shortened
from .outline import outline

MAX_RANK_TABLES = 4
_MOST_SOURCES, _LEAST_OF_SOURCE, _LEAST_SAMPLED_NS = 4, 0.02, 3_000_000


@dataclass(frozen=True)
class Asked:
    top: int
    kernels: int
    columns: Sequence[str]
    every_rank: bool
    most_kinds: int | None = None


def _kind_name(report: Report) -> str:
    return next((kind.name for kind in report.kinds if kind.name != "step"), "")


def _heading(report: Report, rank: Rank, names_rank: bool) -> Iterator[Text]:
    title = unit(report.clock, rank.steps)
    if rank.steps == 1 and rank.step_numbers:
        title += f", from 1 step (number {rank.step_numbers[0]})"
    elif rank.steps:
        title += f", from {counted(rank.steps, 'step')}"
    labels = [*filter(None, [_kind_name(report)])]
    labels += [f"Rank {terminal_ranks.name_of(rank)}"] * names_rank
    yield Text(answer.wall_time(report, rank), "bold")
    yield Text(printable(f"{', '.join(labels)}: {title}" if labels else title), "bold")
    if rank.step_ns and len(rank.step_ns) > 1:
        low, high = map(milliseconds, (min(rank.step_ns), max(rank.step_ns)))
        median = duration(statistics.median(rank.step_ns))
        yield Text(f"The median step takes {median}, and they range from {low} to {high} ms.")
    if rank.unprofiled_step_ns:
        yield Text(f"Before the window, it took {duration(rank.unprofiled_step_ns)}.")
    if devices := rank.devices:
        idle = (f"{d.idle_ns / max(d.idle_ns + d.busy_ns, 1):.0%} on GPU {d.id}" for d in devices)
        since = "" if rank.steps or report.kinds else ", from the first work to the last"
        yield Text(f"Idle time{since}: {', '.join(idle)}.")


def _kernel_lines(kernels: Sequence[Kernel], rank: Rank, count: int, depth: int) -> Iterator[Line]:
    times: Counter[str] = Counter()
    for kernel in kernels:
        times[kernel.name] += kernel.gpu_ns
    top = times.most_common(count)
    names = shortened([name for name, _ in top])
    for name, time in top:
        yield Line(f"- {duration(rank._per_step(time))} {names[name]}", depth, style="dim")


def _source_lines(rows: Sequence[Row], rank: Rank, depth: int) -> Iterator[Line]:
    """The line that calls one of torch's layers says nothing about it."""
    is_loops = rows[0].role in ("range", "data", "gc")
    clock = " of CPU" if rank.gpu_ns else ""
    found = sources.merged(line for row in rows for line in row.lines)
    times = sources.by_blame(
        rows,
        lambda line: (
            line.cpu_ns if is_loops else max(line.cpu_ns - line.in_torch_ns, line.sync_idle_ns)
        ),
    )
    whole = sources.by_blame(rows, lambda line: line.cpu_ns)
    for source, time in times.most_common(_MOST_SOURCES):
        if time >= max(_LEAST_OF_SOURCE * rank.wall_ns, _LEAST_SAMPLED_NS):
            line = next(line for line in found if line._blamed == source)
            function = f"under it {line.source}" if line.caller else line.function
            text = f"> {duration(rank._per_step(whole[source]))}{clock} at {source} ({function})"
            yield Line(text, depth, style="dim")


def _own_kernels(row: Row) -> Iterator[Kernel]:
    for _, cell in row._cells():
        if cell.own_kernels is not None:
            yield from cell.own_kernels
        elif cell.gpu_own_ns == cell.gpu_ns:  # an older report has only those with the children's
            yield from cell.kernels


def _layers(
    report: Report, rows: Sequence[Row], rank: Rank, asked: Asked, width: int
) -> Iterator[Text]:
    """`rows` are those of the report's that are shown."""
    is_flat = tree.is_flat(report.view)
    share, cpu_title = ("Own share", "Own CPU") if is_flat else ("Share", "CPU")
    parts = {k: title for k, title in PARTS.items() if any(getattr(r._split, k) for r in rows)}
    cpu = split.on_clock(report.rows, "cpu") if report.clock == "gpu" else {}

    def time(nanoseconds: int) -> str:
        return milliseconds(rank._per_step(nanoseconds)) if nanoseconds else ""

    extras = {title: show for name in asked.columns for title, show in OPTIONAL[name].items()}
    kernels, lines = asked.kernels, []
    for entry in outline(rows):
        row, own = entry.rows[0], sum(tree.own_compute(each, report) for each in entry.rows)
        figures = {title: time(getattr(row._split, key)) for key, title in parts.items()}
        calls = rank._per_step(row._calls)  # none, if the range began outside these steps
        figures["Calls"] = f"{calls:,.2f}".removesuffix(".00") if calls else ""
        figures["Own"] = time(own)
        figures[share] = f"{row.share:.1%}"
        figures["Critical"] = time(row.critical_ns or 0)
        figures[cpu_title] = time(cpu[row.id]._total) if cpu else ""
        figures |= {title: printable(show(row, rank)) for title, show in extras.items()}
        lines.append(Line(entry.name, entry.depth, figures))
        lines += _source_lines(entry.rows, rank, entry.depth + 1)
        found = [kernel for each in entry.rows for kernel in _own_kernels(each)]
        lines += _kernel_lines(found, rank, kernels, entry.depth + 1)
    if unowned := rank.gpu_unattributed_ns:
        lines.append(
            Line(
                "(in no range)",
                0,
                {"Own": time(unowned), share: f"{unowned / max(rank.gpu_ns, 1):.1%}"},
            )
        )
        lines += _kernel_lines(rank.unattributed_kernels, rank, kernels if rows else TOP_KERNELS, 1)
    columns = ["Calls", *parts.values(), "Own", share]
    overlaps = answer.has_overlap(rank) and not is_flat
    columns += [*["Critical"] * overlaps, *([cpu_title] if cpu else []), *extras]
    spare = [cpu_title] if is_flat else [cpu_title, "Own"]
    yield from grid("Class" if report.view == "class" else "Range", columns, lines, width, spare)


def _one_kind(report: Report, asked: Asked, width: int) -> Iterator[Text]:
    ranks, notes = report.ranks, []
    shown: list[Row] = []
    is_many = len(ranks) > MAX_RANK_TABLES and not asked.every_rank
    if is_many:
        ranks = [outliers.typical(report, outliers.figures_of(report))]
        notes.append(
            f"The layers shown are those of a typical rank of the {len(report.ranks):,}. "
            "Choose others with --rank."
        )
    rows = tree.by_rank(report.rows)
    for rank in ranks:
        own = replace(report, ranks=[rank], rows=rows[rank.rank], notes=[], findings=[])
        yield from _heading(own, rank, len(report.ranks) > 1 or rank.rank > 0)
        if report.view == "kernel":
            yield from (*terminal_kernels.table(rank, own.rows, asked.top, width), Text())
            continue
        capped = views.largest(own, asked.top, keeps_loop=True)
        notes, shown = notes + capped.notes * (rank is ranks[0]), shown + capped.rows
        yield from (*_layers(own, capped.rows, rank, asked, width), Text())
        yield from terminal_causes.work(own, rank, capped.rows, width)
        yield from terminal_causes.memory(own, rank, asked.top, width)
    if len(report.ranks) > 1:
        if report.view != "kernel":
            yield from terminal_ranks.slowest(report, None if is_many else shown, width)
        yield from (*terminal_ranks.table(report, width, asked.every_rank), Text())
    if notes:
        yield from (*map(Text, notes), Text())


def _answer(report: Report) -> Iterator[Text]:
    rank = report.ranks[0]
    if len(report.ranks) > 1:
        rank = outliers.typical(report, outliers.figures_of(report))
    labels = [*filter(None, [_kind_name(report)])]
    labels += [f"Rank {terminal_ranks.name_of(rank)}"] * (len(report.ranks) > 1)
    text = f"{answer.wall_time(report, rank)} {answer.critical_path(report, rank)}".strip()
    yield Text(printable(f"{', '.join(labels)}: {text}" if labels else text), "bold")
    for number, finding in enumerate(report.findings, 1):
        yield Text(printable(f"{number}. {finding.text}"))


def report(report: Report, asked: Asked, width: int) -> Iterator[Text]:
    notable = kinds.notable(report)[: asked.most_kinds]
    parts = [kinds.of_kind(report, kind.name) for kind in notable] or [report]
    for part in parts:
        yield from _one_kind(part, asked, width)
    shown = {kind.name for kind in notable}
    if others := [kind for kind in report.kinds if kind.name not in shown and kind.steps]:
        listed = (
            f"{kind.name} ({counted(kind.steps, 'step')} of {duration(kind.wall_ns / kind.steps)})"
            for kind in others
        )
        yield Text(printable(f"Other kinds of step, shown by --kind: {', '.join(listed)}."))
    for kind in (kind for kind in report.kinds if kind.name == OUTSIDE and kind.name not in shown):
        work = kind.gpu_ns / len(kind.ranks or report.ranks)
        if max(work, kind.wall_ns) < report.kinds[0].wall_ns / 1000:
            continue
        with_work = f", with {duration(work)} of GPU work" if work else ""
        yield Text(
            f"Outside the steps are {duration(kind.wall_ns)}{with_work}. --kind outside shows them."
        )
    yield from (Text(printable(note)) for note in report.notes)
    # Last, and the main kind's last of all, so that no table pushes them off the screen.
    for part in reversed(parts):
        yield from (Text(), *_answer(part))
