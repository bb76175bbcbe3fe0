"""Ranges that are marked along the data flow, with autograd Functions at their edges."""

import atexit
import copy
import functools
import numbers
from typing import Any, TypeVar, cast

from torch import nn

from .. import _arguments, _core
from .._errors import warn_once
from .._session.frames import in_backward
from .._session.guard import finalizer, guarded
from .._session.session import session
from .._session.tracing import is_tracing, never_compiled_alone
from . import traced
from .blocks import Options, Range
from .decorators import AnyFunction

__all__ = ["NvtxEnd", "NvtxStart", "end", "start", "trace"]

Tensors = TypeVar("Tensors")


class Context:
    """What `start` hands to `end`. Dropping it closes its range."""

    __slots__ = ("_message", "_needs_end", "_scope")

    def __init__(self, message: str, scope: _core.Scope | None) -> None:
        self._message, self._scope = message, scope
        self._needs_end = not in_backward()  # checkpointing stops a recompute once it has enough

    def __reduce__(self) -> str | tuple[object, ...]:
        # A model may keep its last context in an attribute. A copy has no range to close.
        return "_NO_RANGE" if self is _NO_RANGE else (copy.copy, (_NO_RANGE,))

    @finalizer
    def __del__(self) -> None:
        if self._scope is not None and self._scope.leave(False) and self._needs_end:
            _warn_unended(f"start({self._message!r})")


_NO_RANGE = Context("", None)


def _warn_unended(which: str) -> None:
    warn_once("start", f"{which} never reached its end(), so its range was closed for it.")


@functools.cache
def _close_unended_at_exit() -> None:
    @atexit.register
    def close_unended() -> None:
        if _core.close_markers():
            _warn_unended("a start()")


@guarded
def _mark_start(tensors: object) -> None:
    if session.autograd is not None:
        session.autograd.mark_start(tensors)


@guarded
def _mark_end(tensors: object) -> None:
    if session.autograd is not None:
        session.autograd.mark_end(tensors)


def _check_tensors(x: object) -> None:
    # Any other object passes through untouched, as a dataclass of tensors or an FX proxy must.
    if isinstance(x, str | bytes | numbers.Number | Context):
        _arguments.reject("x", x, "a tensor, or lists, tuples and dicts of tensors")


def _checked(
    domain_name: object, grad_message: object, grad_domain_name: object, trainable: object
) -> Options:
    _arguments.flag("trainable", trainable)
    return Options(
        domain=_arguments.optional_text("domain_name", domain_name),
        grad_message=_arguments.optional_text("grad_message", grad_message),
        grad_domain=_arguments.optional_text("grad_domain_name", grad_domain_name),
    )


def _from_values(
    message: Any, domain: Any, grad_message: Any, grad_domain: Any, enabled: Any
) -> Range:
    options = _checked(domain, grad_message, grad_domain, False)
    return Range(_arguments.text("message", message), options, bool(enabled))


@never_compiled_alone
def start(
    x: Tensors,
    message: str,
    domain_name: str | None = None,
    grad_message: str | None = None,
    grad_domain_name: str | None = None,
    trainable: bool = False,
    enabled: bool = True,
) -> tuple[Tensors, Context]:
    """Open a range. Return `x`, to compute with, and a context for `end`.

    `trainable` has no effect: the gradient range does not depend on `x` needing a gradient.
    """
    if is_tracing():
        names = message, domain_name, grad_message, grad_domain_name, enabled
        return x, traced.event("start", _from_values, *names)
    _arguments.text("message", message)
    _check_tensors(x)
    options = _checked(domain_name, grad_message, grad_domain_name, trainable)
    if not _arguments.flag("enabled", enabled):
        return x, _NO_RANGE
    _close_unended_at_exit()
    _mark_start(x)
    scope = _core.Scope(message, *options, is_marker=True)
    scope.enter(0)
    return x, Context(message, scope)


@never_compiled_alone
def end(x: Tensors, context: Context) -> Tensors:
    """Close the range that `start` opened, and return `x` to compute with."""
    if is_tracing():
        traced.event("end", None, context)
        return x
    if isinstance(context, traced.TracedContext):  # its range ended with its graph
        return x
    if not isinstance(context, Context):
        _arguments.reject("context", context, "the second value that start() returned")
    _check_tensors(x)
    if context is _NO_RANGE:
        return x
    scope, context._scope = context._scope, None
    if scope is None:
        warn_once("end", f"a second end() of {context._message!r} was ignored.")
        return x
    try:
        _mark_end(x)
    finally:
        scope.leave(False)
    return x


class _Trace(Range):
    __slots__ = ()

    def _call(self, function: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_tracing():
            return function(*args, **kwargs)
        _mark_start((args, kwargs))
        with self:
            result = function(*args, **kwargs)
            _mark_end(result)
            return result


@never_compiled_alone
def trace(
    message: str,
    domain_name: str | None = None,
    grad_message: str | None = None,
    grad_domain_name: str | None = None,
    trainable: bool = False,
    enabled: bool = True,
) -> Range:
    """A decorator that puts `start` on a function's arguments and `end` on its result."""
    if is_tracing():
        names = message, domain_name, grad_message, grad_domain_name, enabled
        return cast(Range, traced.event("block", _from_values, *names))
    _arguments.text("message", message)
    options = _checked(domain_name, grad_message, grad_domain_name, trainable)
    return _Trace(message, options, _arguments.flag("enabled", enabled))


class NvtxStart(nn.Module):
    """`start` as a layer: it returns `(x, context)`."""

    def __init__(
        self,
        message: str,
        domain_name: str | None = None,
        grad_message: str | None = None,
        grad_domain_name: str | None = None,
        trainable: bool = False,
        enabled: bool = True,
    ) -> None:
        super().__init__()
        _checked(domain_name, grad_message, grad_domain_name, trainable)
        self._format = 1  # of the attributes in a pickle
        self.message = _arguments.text("message", message)
        self.domain_name = domain_name
        self.grad_message = grad_message
        self.grad_domain_name = grad_domain_name
        self.enabled = _arguments.flag("enabled", enabled)

    @never_compiled_alone
    def forward(self, x: Tensors) -> tuple[Tensors, Context]:
        names = self.message, self.domain_name, self.grad_message, self.grad_domain_name
        return start(x, *names, enabled=self.enabled)

    def extra_repr(self) -> str:
        return repr(self.message)


class NvtxEnd(nn.Module):
    """`end` as a layer: it takes `x` and the context."""

    @never_compiled_alone
    def forward(self, x: Tensors, context: Context) -> Tensors:
        return end(x, context)
