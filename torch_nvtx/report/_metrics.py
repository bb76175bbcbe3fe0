"""How a figure of a phase is declared. Each is a field of `Cell`, and that is its only entry.

The summary of a rank, the views, the CSV and the JSON all follow from it.
"""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal

# How rows that are merged into one give its figure. That also says which events it sums.
# - "all": the sum, since the figure has only the events of the row itself.
# - "outermost": the sum of those that lie in no other of them, since it has its children's too.
# - "max": the highest.
# - "none": it cannot be known from theirs.
Merge = Literal["all", "outermost", "max", "none"]

# What a profile must hold for a figure to be known.
Need = Literal["gpu", "calls", "operators", "memory"]


@dataclass(frozen=True)
class Sum:
    """A column of one of the tables in csrc/report/sums/tables.cpp.

    `where` names a column that chooses the events. One event with the column `unknown_if` makes
    the sum unknown. With `deviation`, the figure is how that sum varies between steps.
    """

    table: str
    column: str
    where: str = ""
    unknown_if: str = ""
    deviation: bool = False


@dataclass(frozen=True)
class Metric:
    """Its key ends in its unit, unless it is a count. With no `sum`, it follows from others."""

    merge: Merge
    sum: Sum | None
    needs: Need | None


def metric(
    merge: Merge, sum: Sum | None = None, needs: Need | None = None, default: Any = None
) -> Any:
    return field(default=default, metadata={"metric": Metric(merge, sum, needs)})


def required(merge: Merge, sum: Sum, needs: Need | None = None) -> Any:
    """One that every release has written."""
    return metric(merge, sum, needs, MISSING)


def metrics_of(record: Any) -> dict[str, Metric]:
    return {each.name: each.metadata["metric"] for each in fields(record) if each.metadata}
