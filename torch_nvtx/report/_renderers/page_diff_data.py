"""What the page's script gets of a comparison: the same tree, with the changes."""

from collections import defaultdict
from collections.abc import Sequence

from ..._wire import LOOP_DOMAIN, PHASE_DOMAINS
from .._analysis.compare import Change, CostChange, Diff
from .._model import Row, Split
from .._text import printable
from .outline import outline
from .page_data import Data, nest, rounded, without_blanks

_Path = tuple[str, ...]


def _sides(change: Change) -> list[object]:
    times = (
        None if ns is None else rounded(ns / 1e6) for ns in (change.before_ns, change.after_ns)
    )
    return [*times, change.is_clear]


def _costs(costs: Sequence[CostChange]) -> list[list[object]]:
    return [[cost.key, cost.phase, cost.before, cost.after] for cost in costs]


def _rows(changes: dict[_Path, list[Change]], costs: dict[_Path, list[CostChange]]) -> list[Data]:
    paths = [*dict.fromkeys(path[: end + 1] for path in changes for end in range(len(path)))]
    ids = {path: id_ for id_, path in enumerate(paths)}
    models = {path[-1].partition(".")[0] for path in paths if "." in path[-1]}
    rows = []
    for path, id_ in ids.items():
        domain = PHASE_DOMAINS["forward"] if path[-1].partition(".")[0] in models else LOOP_DOMAIN
        row = Row(id_, ids.get(path[:-1]), 0, domain, path[-1], None, None, None, None)
        larger = (max(c.before_ns or 0, c.after_ns or 0) for c in changes.get(path, ()))
        row.split = Split(round(sum(larger)))
        rows.append(row)
    entries = list(outline(rows))
    return [
        without_blanks(
            {
                "parent": parent,
                "name": printable(entry.name[:500]),
                "path": printable(entry.rows[-1].name[:2000]),
                "changes": {c.phase: _sides(c) for c in changes.get(paths[entry.rows[0].id], ())},
                "costs": _costs(costs.get(paths[entry.rows[0].id], ())),
            }
        )
        for entry, parent in zip(entries, nest(entries), strict=True)
    ]


def of_kind(diff: Diff, kind: str) -> tuple[Data, dict[str, Data]]:
    """In the form of `page_data.of_kind`, with one view."""
    changes: dict[int, dict[_Path, list[Change]]] = defaultdict(lambda: defaultdict(list))
    costs: dict[int, dict[_Path, list[CostChange]]] = defaultdict(lambda: defaultdict(list))
    for change in (change for change in diff.changes if change.kind == kind):
        changes[change.rank][tuple(change.path)].append(change)
    for cost in (cost for cost in diff.costs if cost.kind == kind):
        costs[cost.rank][tuple(cost.path)].append(cost)
    ranks = [
        {
            "rank": rank,
            "costs": _costs(costs[rank][()]),
            "changes": {c.phase: _sides(c) for c in found[()]},
        }
        for rank, found in changes.items()
    ]
    return {"ranks": ranks}, {"tree": {"rows": [_rows(changes[r], costs[r]) for r in changes]}}
