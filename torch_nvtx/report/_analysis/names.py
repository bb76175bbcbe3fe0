"""Renames layers, so that a table reads well and so that two runs can be matched."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from .._model import Row

# Wrappers such as PEFT's put this many parts, at most, between the model's name and its layers'.
_LONGEST_PREFIX = 4


def is_numbered_by_torch(row: Row) -> bool:
    """torch.profiler counts a class's instances through the whole model, as in Conv2d_17."""
    name, _, number = row.name.rpartition("_")
    return name == row.module_class and number.isdecimal()


def _callers(rows: Sequence[Row]) -> dict[int, Row | None]:
    """For each row, the nearest layer above it."""
    by_id = {row.id: row for row in rows}
    found: dict[int, Row | None] = {}
    for row in rows:
        parent = None if row.parent is None else by_id[row.parent]
        found[row.id] = parent if parent is None or parent._is_layer else found[parent.id]
    return found


def with_helpers_under_callers(rows: Sequence[Row]) -> list[Row]:
    """Name a module that belongs to no model, such as one made in `forward`, after its caller.

    Its range is named like a model's, "GELU#7", which keeps equal blocks from folding or matching.
    """
    callers, parents = _callers(rows), {row.parent for row in rows}
    renamed: dict[int, Row] = {}
    for row in rows:
        renamed[row.id], caller = row, callers[row.id]
        if caller is None or not row._is_layer or is_numbered_by_torch(row):
            continue
        above = renamed[caller.id].name
        if "." not in row.name and row.name != caller.name.partition(".")[0]:
            name = row.name if row.id in parents else re.sub(r"#\d+$", "", row.name)
            renamed[row.id] = replace(row, name=f"{above}.{name}")
        elif above != caller.name and row.name.startswith(f"{caller.name}."):
            renamed[row.id] = replace(row, name=above + row.name.removeprefix(caller.name))
    return list(renamed.values())


def _models(rows: Sequence[Row]) -> dict[str, set[str]]:
    """The paths of each model's layers."""
    models = defaultdict(set)
    for row in rows:
        model, _, path = row.name.partition(".")
        if row._is_layer and path:
            models[model].add(path)
    return models


def _without_prefixes(paths: set[str]) -> dict[str, set[str]]:
    """The paths, less each prefix that most of them share."""
    found = {"": paths}
    parts = sorted(paths)[len(paths) // 2].split(".")
    for count in range(1, min(len(parts), _LONGEST_PREFIX + 1)):
        prefix = ".".join(parts[:count]) + "."
        rest = {path.removeprefix(prefix) for path in paths if path.startswith(prefix)}
        if 2 * len(rest) > len(paths):
            found[prefix] = rest
    return found


def _unwrapped(rows: Sequence[Row], model: str, prefix: str, name: str) -> list[Row]:
    """Call the model `name`, and take the prefix out of its layers' paths, with its own rows."""
    kept, start = [], f"{model}.{prefix}"
    stand_in: dict[int | None, int | None] = {None: None}
    callers = _callers(rows)
    for row in rows:
        parent = stand_in[row.id] = stand_in[row.parent]
        new = row.name
        if row._is_layer and start.startswith(f"{new}."):
            # The outermost stands for the model. Under generate(), that is not the wrapper itself.
            if (caller := callers[row.id]) is not None and start.startswith(f"{caller.name}."):
                continue
            new = name
        elif row._is_layer and new.startswith(start):
            new = f"{name}.{new.removeprefix(start)}"
        stand_in[row.id] = row.id
        kept.append(replace(row, name=new, parent=parent))
    return kept


def aligned(before: Sequence[Row], after: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Give the same layers the same names, where one run has its model inside a wrapper."""
    before, after = with_helpers_under_callers(before), with_helpers_under_callers(after)
    first, second = _models(before), _models(after)
    for model, paths in first.items():
        options = _without_prefixes(paths)
        others = [model] if model in second else [name for name in second if name not in first]
        # The most layers in common, and of equals the pair that takes the least away.
        scores = (
            (len(ours & theirs), -len(prefix + other_prefix), prefix, other, other_prefix)
            for other in others
            for other_prefix, theirs in _without_prefixes(second[other]).items()
            for prefix, ours in options.items()
        )
        shared, _, prefix, other, other_prefix = max(scores, default=(0, 0, "", model, ""))
        is_match = shared > 0 and 2 * shared > min(len(paths), len(second[other]))
        if is_match and (prefix or other_prefix or other != model):
            before = _unwrapped(before, model, prefix, model)
            after = _unwrapped(after, other, other_prefix, model)
            del second[other]
    return list(before), list(after)
