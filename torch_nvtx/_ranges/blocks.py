"""Ranges around blocks and functions, each with a gradient range for the work made inside."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast, overload

from .. import _arguments, _core
from .._import_hook import when_imported
from .._session.tracing import is_tracing, never_compiled_alone
from . import traced
from .decorators import AnyFunction, decorate

__all__ = ["annotate", "range"]

Function = TypeVar("Function", bound=Callable[..., Any])


class Options(NamedTuple):
    """Checked arguments, in the order that _core.Scope takes them after the message."""

    domain: str | None = None
    color: int | None = None
    category: int | str | None = None
    payload: float | None = None
    grad: bool = True
    grad_message: str | None = None
    grad_domain: str | None = None


class Range(_core.Block):
    """A context manager and a decorator. It can be entered again, and by several threads."""

    __slots__ = ("_enabled", "_message", "_options")

    @never_compiled_alone
    def __init__(self, message: str | None, options: Options, enabled: bool) -> None:
        _teach_dynamo()
        self._message, self._options, self._enabled = message, options, enabled
        self._scope = _core.Scope(message or "", *options) if enabled else None

    @staticmethod
    def of(scope: _core.Scope | None) -> "Range":
        result = Range(None, Options(), False)
        result._scope = scope
        return result

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_v1, (type(self), self._message, tuple(self._options), self._enabled)

    def __call__(self, function: Function) -> Function:
        return function if is_tracing() else cast(Function, decorate(function, self._for_function))

    def _for_function(self, name: str) -> "Range | None":
        if not self._enabled:
            return None
        return type(self)(name, self._options, True) if self._message is None else self

    @never_compiled_alone
    def _enter(self, sequence_id: int) -> int:
        if self._scope is None:
            return 0
        return self._scope.enter(sequence_id)

    @never_compiled_alone
    def _leave(self, failed: bool) -> None:
        if self._scope is not None:
            self._scope.leave(failed)

    def _call(self, function: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self:
            return function(*args, **kwargs)


@functools.cache
def _teach_dynamo() -> None:
    """Compiled code may use a range at any time, so this patch belongs to no session."""
    # torch.compile and torch.export import this, and unlike torch._dynamo, optimizers do not.
    when_imported("torch._dynamo.backends.debugging", lambda: traced.teach_dynamo(Range))


def _restore_v1(
    kind: type[Range], message: str | None, options: tuple[Any, ...], enabled: bool
) -> Range:
    """Pickles name this function."""
    return kind(message, Options(*options), enabled)


def _from_values(msg: Any, *values: Any) -> Range:
    """For compiled code. After the options come pairs: a field's name or None, and a value."""
    names, arguments = values[8::2], values[9::2]
    args = [value for name, value in zip(names, arguments, strict=True) if name is None]
    fields = {name: value for name, value in zip(names, arguments, strict=True) if name}
    if arguments:
        msg = _formatted(msg, tuple(args), fields)
    # An option with no value until the graph runs, such as a symbolic payload, is left out.
    options = (None if value is traced.UNKNOWN else value for value in values[:7])
    return Range(_arguments.optional_text("msg", msg), _options(*options), bool(values[7]))


def _options(
    domain: object,
    color: object,
    category: object,
    payload: object,
    grad: object,
    grad_message: object,
    grad_domain: object,
) -> Options:
    return Options(
        _arguments.optional_text("domain", domain),
        _arguments.color(color),
        _arguments.category(category),
        _arguments.payload(payload),
        _arguments.flag("grad", grad),
        _arguments.optional_text("grad_message", grad_message),
        _arguments.optional_text("grad_domain", grad_domain),
    )


def _formatted(msg: str, args: tuple[object, ...], fields: dict[str, object]) -> str:
    try:
        return msg.format(*args, **fields)
    except (IndexError, KeyError, ValueError) as error:
        raise type(error)(f"msg {msg!r} does not fit its arguments: {error}") from None


@never_compiled_alone
def range(
    msg: str,
    *args: object,
    domain: str | None = None,
    color: str | int | None = None,
    category: str | int | None = None,
    payload: float | None = None,
    grad: bool = True,
    grad_message: str | None = None,
    grad_domain: str | None = None,
    enabled: bool = True,
    **fields: object,
) -> Range:
    """A range around a block or function, and a gradient range around its backward work.

    As in `torch.cuda.nvtx.range`, `args` and `fields` go to `msg.format`. With neither, braces
    in `msg` stay as they are.
    """
    if is_tracing():
        given: list[object] = [domain, color, category, payload]
        given += [grad, grad_message, grad_domain, enabled]
        for value in args:
            given += [None, value]
        for name in fields:
            given += [name, fields[name]]
        return cast(Range, traced.event("block", _from_values, msg, *given))
    message = _arguments.text("msg", msg)
    if args or fields:
        message = _formatted(message, args, fields)
    options = _options(domain, color, category, payload, grad, grad_message, grad_domain)
    return Range(message, options, _arguments.flag("enabled", enabled))


@overload
def annotate(message: Function, /) -> Function: ...
@overload
def annotate(
    message: str | None = None,
    color: str | int | None = None,
    domain: str | None = None,
    category: str | int | None = None,
    payload: float | None = None,
    *,
    grad: bool = True,
    grad_message: str | None = None,
    grad_domain: str | None = None,
    enabled: bool = True,
) -> Range: ...
@never_compiled_alone
def annotate(
    message: Any = None,
    color: str | int | None = None,
    domain: str | None = None,
    category: str | int | None = None,
    payload: float | None = None,
    *,
    grad: bool = True,
    grad_message: str | None = None,
    grad_domain: str | None = None,
    enabled: bool = True,
) -> Any:
    """Like `range`, with the arguments of NVIDIA's `nvtx.annotate`.

    It never formats. As a decorator, `message` defaults to the function's qualified name.
    """
    is_bare_decorator = callable(message) or isinstance(message, classmethod)
    if is_tracing():
        given = domain, color, category, payload, grad, grad_message, grad_domain, enabled
        return (
            message if is_bare_decorator else traced.event("block", _from_values, message, *given)
        )
    options = _options(domain, color, category, payload, grad, grad_message, grad_domain)
    enabled = _arguments.flag("enabled", enabled)
    if is_bare_decorator:
        return Range(None, options, enabled)(message)
    return Range(_arguments.optional_text("message", message), options, enabled)


def _fast(function: Function) -> Function:
    """The same function, but with a lone message it runs no Python and reuses its result."""

    def call_as_dynamo_sees_it(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    members: dict[str, object] = {
        "__call__": call_as_dynamo_sees_it,
        "__reduce__": lambda _: function.__name__,
    }
    return cast(
        Function, functools.update_wrapper(_core.cache_by_message(function, members), function)
    )


if not TYPE_CHECKING:
    range, annotate = _fast(range), _fast(annotate)
