"""A report as one page that needs no network."""

import jinja2
from plotly.offline import get_plotlyjs

from .._analysis import kinds, split, views
from .._metrics import CALLS, OF_SPLIT, SHARE
from .._model import Kernel, Rank, Report, Row
from .._text import printable
from .kernel_names import shortened

# The table's columns of figures: key, title and unit.
_COLUMNS = [
    *([metric.name, metric.title, metric.unit] for metric in (CALLS, *OF_SPLIT)),
    ["own", "Own", "ns"],
    [SHARE.name, SHARE.title, SHARE.unit],
    ["cpu", "CPU", "ns"],
    ["slowest", "Slowest rank", "count"],
]


def _kernels(found: list[tuple[str, Kernel]], rank: Rank) -> list[list[object]]:
    short = shortened([kernel.name for _, kernel in found])
    return [
        [printable(short[k.name]), phase, rank._per_step(k.calls), rank._per_step(k.gpu_ns) / 1e6]
        for phase, k in found
    ]


def _rank(rank: Rank, report: Report) -> dict[str, object]:
    """Times are milliseconds per step."""
    rows, is_flat = [r for r in report.rows if r.rank == rank.rank], views.is_flat(report.view)
    own = split.own_splits(rows, report.clock) if is_flat else split.without_children(rows)
    cpu = split.on_clock(rows, "cpu") if report.clock == "gpu" else {}
    whole = views.whole_time(report, rank)

    def time(nanoseconds: int) -> float | None:
        return rank._per_step(nanoseconds) / 1e6 or None

    def describe(row: Row) -> dict[str, object]:
        kernels = [(str(phase), kernel) for phase, cell in row._cells() for kernel in cell.kernels]
        return {
            "id": row.id,
            "parent": row.parent,
            "name": printable(row.name),
            "class": printable(row.module_class or ""),
            "calls": rank._per_step(row._calls),
            **{metric.name: time(getattr(row._split, metric.key)) for metric in OF_SPLIT},
            "ownByPhase": {m.name: time(getattr(own[row.id], m.key)) for m in OF_SPLIT},
            "own": time(views.own_compute(row, report)),
            "share": (own[row.id] if is_flat else row._split)._total / whole,
            "cpu": time(cpu[row.id]._total) if cpu else None,
            "slowest": row.slowest_rank,
            "kernels": _kernels(kernels, rank),
        }

    shown = [describe(row) for row in rows]
    if unowned := time(rank.gpu_unattributed_ns):
        kernels = _kernels([("", kernel) for kernel in rank.unattributed_kernels], rank)
        share = rank.gpu_unattributed_ns / whole
        figures = {"own": unowned, "ownByPhase": {"other": unowned}, "share": share}
        shown.append(
            {"id": -1, "parent": None, "name": "(in no range)", "kernels": kernels, **figures}
        )
    wall = rank._per_step(rank.wall_ns) / 1e6
    return {"rank": rank.rank, "steps": rank.steps, "wall": wall, "rows": shown}


def page(report: Report) -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    return templates.get_template("report.html").render(
        report=report,
        kinds=[printable(kind.name) for kind in report.kinds],
        notes=[printable(note) for note in report.notes],
        data={
            "clock": report.clock.upper(),
            "columns": _COLUMNS,
            "kinds": [[_rank(rank, part) for rank in part.ranks] for part in kinds.apart(report)],
        },
        plotly=get_plotlyjs(),
    )
