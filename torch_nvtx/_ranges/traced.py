"""What annotations do while Dynamo traces them: they add no operator, and only tell the tracer."""

import contextlib
from collections.abc import Callable
from typing import Any

# While a session records: Dynamo's `comptime`, and the functions of dynamo.py that it is to call.
comptime: Callable[[Any], None] | None = None
on_event: Callable[[Any], None] | None = None
block_of: Callable[[Any, Any], Any] | None = None


def connect_tracer(*functions: Any) -> None:
    """Set the three above. Pass None for each to disconnect."""
    global comptime, on_event, block_of
    comptime, on_event, block_of = functions


class _Unknown(str):
    """Stands in a message for what has no value until the graph runs, such as a tensor."""

    def __format__(self, specification: str) -> str:
        return str(self)

    def __repr__(self) -> str:
        return str(self)

    def __getattr__(self, name: str) -> "_Unknown":  # as in "{0.shape}"
        return self

    def __getitem__(self, index: object) -> "_Unknown":
        return self


UNKNOWN = _Unknown("?")


class TracedContext:
    """What `start` returns in compiled code."""


def event(kind: str, make: Any = None, *values: Any) -> Any:
    """The tracer reads these variables without guarding on them, and may replace `result`.

    `make(*values)` gives the Range, each time that the graph runs.
    """
    # Dynamo can break a graph inside a nullcontext, but not inside a class of ours, and it takes
    # one as a decorator too.
    result = TracedContext() if kind == "start" else contextlib.nullcontext()
    if comptime is not None:
        comptime(on_event)
    return result


def same(block: Any) -> Any:
    """A `make` for a range that exists already."""
    return block


def teach_dynamo(kind: type) -> None:
    """Have Dynamo take a range that was made outside compiled code for a block that does nothing.

    It cannot trace the range's C methods, nor break a graph inside a context manager in Python.
    """

    def build(builder: Any, value: Any) -> Any:
        builder.install_guards(GuardBuilder.TYPE_MATCH)
        variable = (block_of and block_of(builder, value)) or NullContextVariable()
        variable.source = builder.source
        return variable

    with contextlib.suppress(ImportError, AttributeError, TypeError):  # then it breaks the graph
        from torch._dynamo.guards import GuardBuilder
        from torch._dynamo.variables.builder import VariableBuilder
        from torch._dynamo.variables.ctx_manager import NullContextVariable

        for child in (kind, *kind.__subclasses__()):
            VariableBuilder._type_dispatch()[child] = build
