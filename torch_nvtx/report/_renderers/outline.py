"""The rows of a tree as a reader wants them: short names, and no line for a mere wrapper."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..._wire import FUSED_DOMAIN
from .._analysis import tree
from .._model import Row

# A layer that adds less than this to its only child is a wrapper.
_WRAPPER_SHARE = 0.05


@dataclass
class Entry:
    name: str
    depth: int
    rows: list[Row]  # a chain of wrappers, outermost first. The first has the line's figures.


def _relative(name: str, above: str | None) -> str:
    """Without the parts that it shares with the layer above. A * there stands for any number."""
    parts, outer = name.split("."), above.split(".") if above else []
    shared = 0
    for part, other in zip(parts[:-1], outer, strict=False):
        if part != other and not (other == "*" and part.isdecimal()):
            break
        shared += 1
    return ".".join(parts[shared:])


def _name(row: Row, above: str | None) -> str:
    if row.domain == FUSED_DOMAIN:
        return "fused: " + " + ".join(_relative(part, above) for part in row.name.split(" + "))
    return _relative(row.name, above) if row._is_layer else row.name


def outline(rows: Sequence[Row]) -> Iterator[Entry]:
    children: defaultdict[int | None, list[Row]] = defaultdict(list)
    for row in rows:
        children[row.parent].append(row)

    def wrapped_by(row: Row) -> Row | None:
        inner = children[row.id][0] if len(children[row.id]) == 1 else None
        if inner is None or not (row._is_layer and inner._is_layer and children[inner.id]):
            return None
        is_slight = inner._split._total >= (1 - _WRAPPER_SHARE) * row._split._total
        return inner if is_slight and inner._calls == row._calls else None

    # For each row: the depth of its children, and the name that theirs are relative to.
    below: dict[int | None, tuple[int, str | None]] = {None: (0, None)}
    for row, _ in tree.depth_first(rows):
        if row.id in below:
            continue
        depth, above = below[row.parent]
        chain = [row]
        while (inner := wrapped_by(chain[-1])) is not None:
            chain.append(inner)
        last = chain[-1]
        below |= {each.id: (depth + 1, last.name if last._is_layer else above) for each in chain}
        name = _name(last, above)
        if last.module_class and name.replace("*", "0").isdecimal():  # a number alone says little
            name += f" {last.module_class}"
        yield Entry(name, depth, chain)
