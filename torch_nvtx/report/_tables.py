"""A profile's events one by one, for questions that the report does not answer."""

import itertools
import os
from dataclasses import dataclass, field
from typing import Any

from .._errors import EmptyProfile, Error
from ._costs.operators import users_formulas
from ._readers import files
from ._reading import NOTHING_RECORDED
from ._summary import processes
from ._summary.batch import Batch, Options, key_of


@dataclass(repr=False)
class Events:
    """Each table is a dictionary of equally long columns, as `pandas.DataFrame` takes it."""

    work: dict[str, Any] = field(default_factory=dict)
    ranges: dict[str, Any] = field(default_factory=dict)
    calls: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        sizes = (f"{len(table.get('rank', ())):,} {name}" for name, table in vars(self).items())
        return f"<Events: {', '.join(sizes)}>"


def events(
    *paths: str | os.PathLike[str],
    ops: bool = False,
    whole: bool = False,
    step_range: str | None = None,
) -> Events:
    """The events that `read` sums, with the same arguments. Raises Error as it does."""
    if not paths:
        raise TypeError("events() needs at least one path")
    found, _ = files.expanded(paths)
    options = Options(ops, whole, step_range=step_range, formulas=users_formulas)
    batch = Batch(dict(enumerate(found)), options, lambda what, done: None)
    ranks = processes.into_ranks(batch.processes)
    with files.blaming(files.named(paths)):
        if batch.stored is not None:
            raise Error("a JSON report holds no events. Read the profile that it was made from.")
        if not ranks:
            raise EmptyProfile(NOTHING_RECORDED)
    first_of = {rank.stated: rank for rank in reversed(ranks) if rank.stated is not None}
    free = (number for number in itertools.count() if number not in first_of)
    numbers = {id(rank): number for number, rank in first_of.items()}
    result = Events()
    for rank in ranks:
        number = numbers[id(rank)] if id(rank) in numbers else next(free)
        placed = batch.events(key_of(rank), for_export=True)
        for name, table in vars(result).items():
            columns = placed.table(name)
            for key, column in {"rank": [number] * len(columns["step"]), **columns}.items():
                if table.setdefault(key, column) is not column:
                    table[key] += column
    return result
