"""Fills in what a report from an earlier release lacks, as far as its figures tell."""

from dataclasses import replace

from .._events import class_of, role_of
from .._model import Cell, Kernel, Kind, Report, Row
from . import kinds, split, tree


def _with_classes(kernels: list[Kernel]) -> list[Kernel]:
    def classed(name: str) -> str:
        return "copy" if name.startswith(("[copy", "[memset")) else class_of(name)

    return [replace(kernel, kernel_class=classed(kernel.name)) for kernel in kernels]


def _cell(cell: Cell | None) -> Cell | None:
    if cell is None:
        return None
    own = None if cell.own_kernels is None else _with_classes(cell.own_kernels)
    return replace(cell, kernels=_with_classes(cell.kernels), own_kernels=own)


def _row(row: Row) -> Row:
    return replace(
        row,
        role=role_of(row.domain, row.name, row.is_part_of_layer),
        forward=_cell(row.forward),
        recompute=_cell(row.recompute),
        backward=_cell(row.backward),
    )


def _from_format_1(report: Report) -> Report:
    """It had no roles and no classes, at first no splits, and another share than tables showed."""
    ranks = [
        replace(rank, unattributed_kernels=_with_classes(rank.unattributed_kernels))
        for rank in report.ranks
    ]
    report = replace(report, ranks=ranks, rows=[*map(_row, report.rows)])
    if any(row.split is None for row in report.rows):
        splits = split.on_clock(report.rows, report.clock)
        for row in report.rows:
            row.split = splits[row.id]
    tree.set_shares(report)
    return report


def completed(report: Report) -> Report:
    if any(row.role is None for row in report.rows):
        report = kinds.in_each(report, _from_format_1)
    if report.steps and not report.kinds:
        wall = max(rank.wall_ns for rank in report.ranks)
        report = replace(report, kinds=[Kind("step", report.steps, wall, report.gpu_ns)])
    return report
