"""A report or a comparison as one page that needs no network."""

import jinja2

from .._analysis import kinds
from .._analysis.compare import Diff
from .._model import PARTS, Report
from .._text import printable
from . import page_data, page_diff_data
from .page_data import VIEW_TITLES, Data


def _page(
    result: Report | Diff,
    parts: dict[str, tuple[Data, dict[str, Data]]],
    view: str | None,
    **more: object,
) -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    overviews = [overview for overview, _ in parts.values()]
    views = [found for _, found in parts.values()]
    return templates.get_template("report.html").render(
        kinds=[*enumerate(map(printable, parts))],
        views={name: title for name, title in VIEW_TITLES.items() if any(name in v for v in views)},
        first_view=view,
        notes=[*map(printable, result.notes)],
        overview={
            "clock": result.clock.upper(),
            "parts": [[key.removesuffix("_ns"), title] for key, title in PARTS.items()],
            "kinds": overviews,
        },
        rows=views,
        **more,
    )


def report(report: Report, view: str | None, top: int | None) -> str:
    from plotly.offline import get_plotlyjs  # a comparison has no charts, and needs none of it

    parts = {
        part.kinds[0].name if part.kinds else "step": page_data.of_kind(part, top)
        for part in kinds.apart(report)
    }
    ranks = {r.rank: f"{r.rank}{'?' if r.rank_known is False else ''}" for r in report.ranks}
    return _page(report, parts, view, ranks=ranks, plotly=get_plotlyjs())


def diff(diff: Diff) -> str:
    names = dict.fromkeys(change.kind for change in diff.changes)
    parts = {kind: page_diff_data.of_kind(diff, kind) for kind in names}
    ranks = {change.rank: str(change.rank) for change in diff.changes}
    steps = diff.before_steps, diff.after_steps
    return _page(diff, parts, None, ranks=ranks, is_diff=True, steps=steps)
