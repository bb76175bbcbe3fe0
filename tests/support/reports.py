from dataclasses import astuple


def named(report, name, rank=0):
    (row,) = (row for row in report.rows if (row.name, row.rank) == (name, rank))
    return row


def times(report, field="gpu_ns", rank=0):
    """For each row's name: forward, recompute and backward."""
    rows = [row for row in report.rows if row.rank == rank]
    found = {
        row.name: tuple(
            cell and getattr(cell, field) for cell in (row.forward, row.recompute, row.backward)
        )
        for row in rows
    }
    assert len(found) == len(rows), "names repeat"
    return found


def noted(report, text):
    return any(text in note for note in report.notes)


def assert_adds_up(report):
    """All GPU work is in one root's split, and no part of a row is less than its children's."""
    left = {row.id: list(astuple(row.split)) for row in report.rows}
    for row in report.rows:
        for index, time in enumerate(astuple(row.split) if row.parent is not None else ()):
            left[row.parent][index] -= time
    assert min((time for parts in left.values() for time in parts), default=0) >= 0
    if report.clock == "gpu":
        owned = sum(sum(astuple(row.split)) for row in report.rows if row.parent is None)
        assert owned + report.gpu_unattributed_ns == report.gpu_ns
