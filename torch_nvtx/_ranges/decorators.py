"""Puts a range around each call of a function, or each resumption of what it returns."""

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Protocol

from .. import _arguments
from .._session.tracing import is_tracing, never_compiled_alone
from . import traced

AnyFunction = Callable[..., Any]


class Enterable(Protocol):
    """What a decorator needs of a range."""

    def _enter(self, sequence_id: int) -> int:
        """Open the range and return its id. Pass 0 for a new id."""

    def _leave(self, failed: bool) -> None: ...

    def _call(self, function: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a plain function in the range."""


class _Resumptions:
    """Drives generators and awaitables, with the range open only while they run."""

    @never_compiled_alone
    def __init__(self, block: Enterable) -> None:
        self._block = block
        self._sequence_id = 0

    @never_compiled_alone
    def _enter(self) -> None:
        self._sequence_id = self._block._enter(self._sequence_id)

    def _resume(self, method: AnyFunction, *args: object) -> Any:
        self._enter()
        failed = True
        try:
            result = method(*args)
            failed = False
            return result
        except (StopIteration, StopAsyncIteration):
            failed = False
            raise
        finally:
            self._block._leave(failed)

    @types.coroutine
    def drive(self, inner: Any) -> Generator[Any, Any, Any]:
        # One list holds what is in flight, and is emptied before each pause, so that a suspended
        # generator keeps no tensor alive.
        method, passing = inner.send, [None]
        while True:
            try:
                passing.append(self._resume(method, passing.pop()))
            except StopIteration as stop:
                return stop.value
            try:
                passing.append((yield passing.pop()))
                method = inner.send
            except GeneratorExit:
                self._resume(inner.close)
                raise
            except BaseException as error:
                method, passing = inner.throw, [error]  # type: ignore[list-item]


def _wrap_generator(function: AnyFunction, block: Enterable) -> AnyFunction:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if is_tracing():
            return (yield from function(*args, **kwargs))
        inner = function(*args, **kwargs)
        del args, kwargs
        return (yield from _Resumptions(block).drive(inner))

    # A generator under types.coroutine can be awaited, and so must its wrapper be.
    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    return types.coroutine(wrapper) if flags & inspect.CO_ITERABLE_COROUTINE else wrapper


def _wrap_coroutine(function: AnyFunction, block: Enterable) -> AnyFunction:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        return await _Resumptions(block).drive(function(*args, **kwargs).__await__())

    return wrapper


def _wrap_async_generator(function: AnyFunction, block: Enterable) -> AnyFunction:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner, resumptions = function(*args, **kwargs), _Resumptions(block)
        step = _first_step(inner)
        while True:
            try:
                item = [await resumptions.drive(step)]
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item.pop()))
            except GeneratorExit:
                await resumptions.drive(inner.aclose())
                raise
            except BaseException as error:
                step = inner.athrow(error)

    return wrapper


def _first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Start it unknown to the event loop, which at shutdown would close it beside its wrapper."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _wrap_function(function: AnyFunction, block: Enterable, scope: dict[str, Any]) -> AnyFunction:
    is_traced, event, same = is_tracing, traced.event, traced.same

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            with event("block", same, block):
                return function(*args, **kwargs)
        return block._call(function, args, kwargs)

    # TorchScript compiles the original's source, but looks its names up in the wrapper's globals.
    return types.FunctionType(wrapper.__code__, scope, closure=wrapper.__closure__)


def is_decorated(function: object) -> bool:
    return hasattr(function, "_torch_nvtx_decorated")


def decorate(
    function: Any, range_for: Callable[[str], Enterable | None], instead: AnyFunction | None = None
) -> Any:
    """Wrap `function`. `range_for` gets its qualified name; None leaves it as it is.

    With `instead`, the wrapper looks like `function` and calls that.
    """
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, range_for, instead))
    if isinstance(function, type) or not callable(function):
        _arguments.reject("the decorated object", function, "a function")
    block = range_for(getattr(function, "__qualname__", type(function).__qualname__))
    if block is None:
        return function

    if inspect.isgeneratorfunction(function):
        wrapper = _wrap_generator(instead or function, block)
    elif inspect.iscoroutinefunction(function):
        wrapper = _wrap_coroutine(instead or function, block)
    elif inspect.isasyncgenfunction(function):
        wrapper = _wrap_async_generator(instead or function, block)
    else:
        wrapper = _wrap_function(
            instead or function, block, getattr(function, "__globals__", globals())
        )
    # Dynamo caches by code object and limits recompiles of each, so wrappers must not share one.
    wrapper.__code__ = wrapper.__code__.replace()
    functools.update_wrapper(wrapper, function, updated=())
    if inspect.isfunction(function):
        # Dynamo's own marks would make it unwrap this function and skip the range.
        copied = {k: v for k, v in vars(function).items() if not k.startswith("_torchdynamo")}
        vars(wrapper).update(copied, __wrapped__=function)
    for name in ("cache_clear", "cache_info", "cache_parameters"):  # of functools.lru_cache
        if hasattr(function, name):
            setattr(wrapper, name, getattr(function, name))
    vars(wrapper)["_torch_nvtx_decorated"] = True
    return wrapper
