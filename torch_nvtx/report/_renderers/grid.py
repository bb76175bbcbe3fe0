"""Lays a table out for a terminal, with one line to a row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from .._text import printable

_GAP = 2
_MAX_DEPTH = 12
# Before names get less room than this, the columns that can be spared go.
_ROOM_FOR_NAMES = 36
_LEAST_ROOM = 12


@dataclass
class Line:
    name: str
    depth: int = 0
    figures: dict[str, str] = field(default_factory=dict)  # with none, the name has the whole line
    style: str = ""

    @property
    def text(self) -> str:
        return printable(self.name[:2000]) or "(no name)"


def _fitted(text: str, width: int) -> str:
    """Cut in the middle, since names differ most at their ends."""
    if cell_len(text) <= width:
        return text
    head = max(width - 1, 0) // 2
    tail = set_cell_size(text[::-1], max(width - 1 - head, 0))[::-1]
    return f"{set_cell_size(text, head)}\N{HORIZONTAL ELLIPSIS}{tail}"


def grid(
    heading: str,
    columns: Sequence[str],
    lines: Sequence[Line],
    width: int,
    spare: Sequence[str] = (),
) -> Iterator[Text]:
    """`heading` stands over the names. `spare` columns go, in order, if the width is too small."""
    widths = {
        column: max(len(column), *(len(line.figures.get(column, "")) for line in lines), 0)
        for column in columns
    }

    def wanted(indent: int) -> int:
        sizes = (indent * min(x.depth, _MAX_DEPTH) + cell_len(x.text) for x in lines if x.figures)
        return max(len(heading), *sizes, 0)

    def room(gap: int) -> int:
        return width - sum(widths.values()) - gap * len(widths)

    for column in spare:
        if room(1) < min(wanted(1), _ROOM_FOR_NAMES):
            widths.pop(column, None)
    gap = _GAP if room(_GAP) >= wanted(2) else 1
    indent = 2 if room(gap) >= wanted(2) else 1
    names = max(min(room(gap), wanted(indent)), min(_LEAST_ROOM, wanted(indent)))

    def figures(values: dict[str, str]) -> str:
        return "".join(values.get(column, "").rjust(size + gap) for column, size in widths.items())

    head = heading.ljust(names) + figures({column: column for column in widths})
    yield Text(head, "bold")
    yield Text("\N{BOX DRAWINGS LIGHT HORIZONTAL}" * len(head))
    for line in lines:
        size = names if line.figures else width
        margin = min(
            indent * min(line.depth, _MAX_DEPTH), max(size // 2, size - cell_len(line.text))
        )
        name = " " * margin + _fitted(line.text, size - margin)
        text = set_cell_size(name, names) + figures(line.figures) if line.figures else name
        yield Text(text.rstrip(), line.style)
