"""The view by kernel as a table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.text import Text

from .._analysis.kernels import KERNEL_DOMAIN
from .._model import Rank, Row
from .._text import counted, milliseconds
from .grid import Line, grid
from .kernel_names import shortened

_MOST_LAYERS = 3


def table(rank: Rank, rows: Sequence[Row], top: int, width: int) -> Iterator[Text]:
    """Every class, the `top` longest kernels, and the rows that launched most of each."""
    children: defaultdict[int | None, list[Row]] = defaultdict(list)
    for row in rows:
        children[row.parent].append(row)
    kernels = sorted((r for r in rows if r.domain == KERNEL_DOMAIN), key=lambda row: -row.share)
    shown = {row.id for row in kernels[:top]}
    names = shortened([row.name for row in kernels[:top]])

    def line(name: str, depth: int, members: Sequence[Row]) -> Line:
        calls = sum(cell.calls for row in members for _, cell in row._cells())
        figures = {
            "Calls": f"{rank._per_step(calls):,.2f}".removesuffix(".00"),
            "GPU": milliseconds(rank._per_step(sum(row._sum("gpu") for row in members))),
            "Share": f"{sum(row.share for row in members):.1%}",
        }
        return Line(name, depth, figures, ("bold", "", "dim")[depth])

    lines = []
    for group in children[None]:
        lines.append(line(group.name, 0, [group]))
        for kernel in (kernel for kernel in children[group.id] if kernel.id in shown):
            layers = children[kernel.id]
            lines.append(line(names[kernel.name], 1, [kernel]))
            lines += (line(layer.name, 2, [layer]) for layer in layers[:_MOST_LAYERS])
            if rest := layers[_MOST_LAYERS:]:
                lines.append(line(f"({counted(len(rest), 'more row')})", 2, rest))
    yield from grid("Class, kernel, range", ["Calls", "GPU", "Share"], lines, width)
    if hidden := len(kernels) - len(shown):
        yield Text(f"Not shown: {counted(hidden, 'smaller kernel')}. Raise --top to see more.")
