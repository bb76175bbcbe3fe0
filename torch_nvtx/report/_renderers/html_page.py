"""A report as one page that needs no network."""

import jinja2
from plotly.offline import get_plotlyjs

from .._analysis import tree, views
from .._model import PHASES, Kernel, Rank, Report, Row
from .._text import printable, short_kernel


def _kernel(kernel: Kernel, phase: str, rank: Rank) -> list[object]:
    name = printable(short_kernel(kernel.name))
    return [name, phase, rank._per_step(kernel.calls), rank._per_step(kernel.gpu_ns) / 1e6]


def _row(row: Row, rank: Rank, report: Report) -> dict[str, object]:
    """Times are milliseconds per step."""

    def time(nanoseconds: int) -> float:
        return rank._per_step(nanoseconds) / 1e6

    cells = {phase: cell for phase in PHASES if (cell := row._shown(phase))}
    clock = report.clock
    return {
        "id": row.id,
        "parent": row.parent,
        "name": printable(row.name),
        "class": printable(row.module_class or ""),
        "calls": rank._per_step(max((cell.calls for cell in cells.values()), default=0)),
        **{phase: time(cell._compute(clock)) for phase, cell in cells.items()},
        "ownByPhase": {phase: time(cell._time(clock, "_own")) for phase, cell in cells.items()},
        "own": time(views.own_compute(row, report)),
        "share": row.share,
        "slowest": row.slowest_rank,
        "kernels": [
            _kernel(kernel, phase, rank) for phase, cell in cells.items() for kernel in cell.kernels
        ],
    }


def _rank(rank: Rank, report: Report) -> dict[str, object]:
    rows = [row for row in report.rows if row.rank == rank.rank]
    communication = tree.totals(rows, report.clock, "_comm")
    cpu = tree.totals(rows, "cpu") if report.clock == "gpu" else {}
    shown = [
        {
            **_row(row, rank, report),
            "comm": rank._per_step(communication[row.id]) / 1e6 or None,
            "cpu": rank._per_step(cpu.get(row.id, 0)) / 1e6 or None,
        }
        for row in rows
    ]
    if unowned := rank._per_step(rank.gpu_unattributed_ns) / 1e6:
        kernels = [_kernel(kernel, "", rank) for kernel in rank.unattributed_kernels]
        share = rank.gpu_unattributed_ns / max(rank.gpu_ns, 1)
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
        notes=[printable(note) for note in report.notes],
        data={
            "clock": report.clock.upper(),
            "ranks": [_rank(rank, report) for rank in report.ranks],
        },
        plotly=get_plotlyjs(),
    )
