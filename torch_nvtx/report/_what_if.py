"""What a step would take after a change."""

import difflib
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor

from .._errors import Error
from . import _reading
from ._analysis import factors, kinds
from ._analysis.notes import about_replay
from ._analysis.replay import Change, kind_of, mean_step
from ._model import OUTSIDE, Prediction, Report
from ._readers import files
from ._readers.source import OnProgress
from ._summary.batch import Options

WITHOUT = ("data", "syncs", "launches", "copies", "comm", "recompute", "stragglers")
MOST_FACTOR = 1e6


def is_factor(factor: object) -> bool:
    return isinstance(factor, numbers.Real) and 1 / MOST_FACTOR <= float(factor) <= math.inf


def _check_names(report: Report, patterns: Iterable[str]) -> None:
    classes = {
        k for rank in report.ranks for k, time in (rank.kernel_classes or {}).items() if time
    }
    rows = {(row.name, row.module_class) for row in report.rows}
    names = {name for row in rows for name in factors.names_of(*row)}
    for pattern in patterns:
        if pattern not in classes and not factors.matches(pattern, names):
            nearest = difflib.get_close_matches(pattern, sorted(names | classes), 3, 0)
            hint = f" Nearest to it: {', '.join(map(repr, nearest))}."
            raise Error(
                f"no layer, range, class or class of kernel in these steps matches {pattern!r}."
                + hint * bool(nearest)
            )


def what_if(
    *paths: str | os.PathLike[str],
    faster: Mapping[str, float] | None = None,
    without: Iterable[str] | str = (),
    kind: str | None = None,
    step: int | None = None,
    step_range: str | None = None,
    executor: Executor | None = None,
    progress: OnProgress | None = None,
) -> Prediction:
    """Replay a profile's steps with these changes. Raises Error as `read` does.

    Args:
        faster: For a layer, range, class or class of kernel, how many times as fast it becomes.
        without: Any of "data", "syncs", "launches", "copies", "comm", "recompute", "stragglers".
        kind: By default the main one. This and the rest are as for `read`.
    """
    faster = dict(faster or {})
    causes = frozenset([without] if isinstance(without, str) else without)
    if unknown := causes - set(WITHOUT):
        raise ValueError(
            f"without must be among {', '.join(WITHOUT)}, not {min(map(repr, unknown))}"
        )
    for name, factor in faster.items():
        if not isinstance(name, str) or not is_factor(factor):
            raise ValueError(
                f"faster must map names to numbers above 0, not {name!r} to {factor!r}"
            )
    capped = {name: min(float(factor), MOST_FACTOR) for name, factor in faster.items()}
    options = Options(step=step, step_range=step_range, kind=kind, faster=capped)
    whole, replay = _reading.read_job(paths, options, executor, progress)
    with files.blaming(files.named(paths)):
        if replay is None:
            raise Error(
                "a replay needs the events of every rank. A JSON report holds none, so read the "
                f"profiles that it was made from, with up to {_reading.MOST_NODES:,} events in all."
            )
        if kind == OUTSIDE:
            raise Error("only steps are replayed. For all of the profile, pass --step-range ''.")
        report = kinds.apart(whole)[0] if kind is None else kinds.of_kind(whole, kind)
        _check_names(report, faster)
    notes = [*about_replay(report, replay, is_asked=True)]
    if "stragglers" in causes and not replay.has_meetings:
        notes.append("No collective was found on several ranks, so none of them is a straggler.")
    notes += (note for note in whole.notes if note.startswith(("Warning", "Missing", "A step is")))
    result = Prediction(
        kind_of(report),
        report.steps,
        round(mean_step(report)),
        round(replay.replayed(report)),
        notes=notes,
    )
    if replay.is_faithful(report):
        outcome = replay.outcome(report, Change(causes, uses_factors=True), with_path=True)
        result.predicted_ns, result.critical_path = round(outcome.step_ns), outcome.path
        result.bound = outcome.path._largest if outcome.path else None
    return result
