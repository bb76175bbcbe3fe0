"""The functions of torch.cuda.nvtx, for CPU and CUDA builds. They get no gradient range."""

from functools import lru_cache

from .. import _arguments, _core
from .._errors import warn_once
from .._session.session import session
from .._session.tracing import is_tracing, never_compiled_alone
from . import traced
from .blocks import Range

__all__ = ["is_profiling", "mark", "range_end", "range_pop", "range_push", "range_start"]

_NOT_STARTED = 0


def is_profiling() -> bool:
    """Whether ranges go to a profiler: an NVTX tool such as nsys, or torch.profiler."""
    return session.sink is not None


@lru_cache(maxsize=4096)
def _plain_event(msg: str) -> _core.Scope:
    return _core.Scope(msg)


def _event(
    msg: object, domain: object, color: object, category: object, payload: object
) -> _core.Scope:
    if type(msg) is str and domain is color is category is payload is None and len(msg) <= 1024:
        return _plain_event(msg)
    return _core.Scope(
        _arguments.text("msg", msg),
        _arguments.optional_text("domain", domain),
        _arguments.color(color),
        _arguments.category(category),
        _arguments.payload(payload),
    )


def _pushed(*values: object) -> Range:
    return Range.of(_event(*values))


@never_compiled_alone
def range_push(
    msg: str,
    *,
    domain: str | None = None,
    color: str | int | None = None,
    category: str | int | None = None,
    payload: float | None = None,
) -> int:
    """Open a range on this thread, and return its zero-based depth in its domain."""
    if is_tracing():
        traced.event("push", _pushed, msg, domain, color, category, payload)
        return 0
    return _event(msg, domain, color, category, payload).push()


@never_compiled_alone
def range_pop(*, domain: str | None = None) -> int:
    """Close this thread's last `range_push` in `domain`. Return its depth, or -1 if none."""
    if is_tracing():
        traced.event("pop", None, domain)
        return 0
    depth = _core.pop(_arguments.optional_text("domain", domain))
    if depth < 0:
        warn_once(
            "pop", "range_pop() was ignored: no range_push() is open in this thread and domain."
        )
    return depth


@never_compiled_alone
def range_start(
    msg: str,
    *,
    domain: str | None = None,
    color: str | int | None = None,
    category: str | int | None = None,
    payload: float | None = None,
) -> int:
    """Open a range that any thread may close, and return its id for `range_end`."""
    return _NOT_STARTED if is_tracing() else _event(msg, domain, color, category, payload).start()


@never_compiled_alone
def range_end(range_id: int) -> None:
    """Close the range that `range_start` returned this id for."""
    if is_tracing():
        return
    number = _arguments.integer("range_id", range_id, 0, 2**64 - 1)
    if number != _NOT_STARTED and not _core.end(number):
        warn_once("range_end", f"range_end({number}) was ignored: no such range is open.")


@never_compiled_alone
def mark(
    msg: str,
    *,
    domain: str | None = None,
    color: str | int | None = None,
    category: str | int | None = None,
    payload: float | None = None,
) -> None:
    """Record an instant."""
    if not is_tracing():
        _event(msg, domain, color, category, payload).mark()
