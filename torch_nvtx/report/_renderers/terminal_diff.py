"""A comparison as a table for each kind of step."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from .._analysis.compare import Change, CostChange, Diff
from .._text import counted, milliseconds, printable, size, unit, with_prefix
from .grid import Line, grid


def _side(mean: float | None, deviation: float | None) -> str:
    if mean is None:
        return ""
    return milliseconds(mean) + ("" if deviation is None else f" ± {milliseconds(deviation)}")


def _verdict(change: Change) -> str:
    if change.before_ns is None or change.after_ns is None:
        return "new" if change.before_ns is None else "gone"
    return "slower" if change.change_ns > 0 else "faster"


def _name(change: Change, models: set[str]) -> str:
    if not change.path:
        return "(step's duration)" if change.phase == "duration" else "(whole step)"
    model, _, layer = change.path[-1].partition(".")
    return layer if layer and models == {model} and model in change.path else change.path[-1]


def _line(change: Change, models: set[str]) -> Line:
    figures = {
        "Phase": change.phase if change.path else "",
        "Rank": str(change.rank),
        "Before": _side(change.before_ns, change.before_sd_ns),
        "After": _side(change.after_ns, change.after_sd_ns),
        "Change": milliseconds(change.change_ns, "+"),
        "%": "" if change.percent is None else f"{change.percent:+.1f}",
        "": _verdict(change) if change.is_clear else "",
    }
    style = ("red" if change.change_ns > 0 else "green") if change.is_clear else ""
    return Line(_name(change, models), 0, figures, style)


def _table(changes: Sequence[Change], top: int, width: int) -> Iterator[Text]:
    ordered = sorted(changes, key=lambda c: (bool(c.path), -abs(c.change_ns) if c.path else 0))
    shown = ordered[: top + sum(not change.path for change in ordered)]
    has_ranks = len({change.rank for change in changes}) > 1
    columns = ["Phase", *["Rank"] * has_ranks, "Before", "After", "Change", "%", ""]
    # Where all layers are of one model, its name would only take their room.
    models = {c.path[-1].partition(".")[0] for c in shown if c.path and "." in c.path[-1]}
    yield from grid(
        "Range", columns, [_line(change, models) for change in shown], width, spare=["Change"]
    )
    yield Text()
    if hidden := len(ordered) - len(shown):
        yield Text(f"Not shown: {counted(hidden, 'smaller change')}. Raise --top to see more.")
        yield Text()


def _costs(costs: Sequence[CostChange], top: int, width: int) -> Iterator[Text]:
    has_ranks = len({cost.rank for cost in costs}) > 1
    for title, show in (("FLOPs", with_prefix), ("Memory", size)):
        own = [cost for cost in costs if (cost.key == "flops") == (title == "FLOPs")]
        own.sort(key=lambda cost: (bool(cost.path), -abs(cost.after - cost.before)))
        whole = "(whole step)" if title == "FLOPs" else "(peak)"
        lines = [
            Line(
                cost.path[-1] if cost.path else whole,
                figures={
                    "Phase": "" if not cost.path else cost.phase if title == "FLOPs" else "kept",
                    "Rank": str(cost.rank),
                    "Before": show(cost.before),
                    "After": show(cost.after),
                    "%": f"{100 * (cost.after / cost.before - 1):+.1f}" if cost.before > 0 else "",
                },
            )
            for cost in own[:top]
        ]
        if lines:
            columns = ["Phase", *["Rank"] * has_ranks, "Before", "After", "%"]
            yield from (*grid(title, columns, lines, width), Text())


def diff(diff: Diff, top: int, width: int) -> Iterator[Text]:
    for index, kind in enumerate(dict.fromkeys(change.kind for change in diff.changes)):
        title = unit(diff.clock, 1)
        if index == 0:
            title += f", from {diff.before_steps:,} and {counted(diff.after_steps, 'step')}"
        yield Text(printable(title if kind == "step" else f"{kind}: {title}"), "bold")
        yield from _table([change for change in diff.changes if change.kind == kind], top, width)
        yield from _costs([cost for cost in diff.costs if cost.kind == kind], top, width)
    yield from (Text(printable(note)) for note in diff.notes)
