"""A report as a notebook's output."""

import html
from contextlib import suppress

from .._model import Report
from .render import render


def mime_bundle(report: Report) -> dict[str, str]:
    """The page gets a frame of its own, so that its styles and the notebook's stay apart."""
    bundle = {"text/plain": render(report)}
    with suppress(ImportError):  # installed with --no-deps
        bundle["text/html"] = (
            '<iframe title="torch_nvtx report" sandbox="allow-scripts" '
            'style="width: 100%; height: 720px; border: 0" '
            f'srcdoc="{html.escape(render(report, "html"))}"></iframe>'
        )
    return bundle
