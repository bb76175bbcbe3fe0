"""Choosing the steps to profile."""

import inspect
from collections.abc import Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Generic, TypeVar

from .. import _arguments
from .._session.guard import finalizer
from .._session.tracing import is_tracing, never_compiled_alone
from .._wire import verdicts
from .loop import Loop, LoopRange, schedule_for_script, script_may_capture
from .window import window

__all__ = ["Stepper", "capture", "steps"]

Item = TypeVar("Item")
Self = TypeVar("Self", bound="_LoopOwner")

_RESERVED = ("", "capture", "epoch", "data", "backward", "optimizer", "communication")


def checked_choice(skip: object, count: object) -> tuple[int, int | None]:
    first = _arguments.integer("skip", skip, 0)
    return first, None if count is None else _arguments.integer("count", count, 1)


class _LoopOwner:
    """Closes its ranges on `close()`, at the end of a `with` block, or when it is dropped."""

    _loop: Loop

    def __init__(self, name: str | None, skip: int, count: int | None) -> None:
        if _arguments.optional_text("name", name) in _RESERVED:
            raise ValueError(f"name must not be {name!r}, which is empty or a part of the loop")
        self._choice = name, *checked_choice(skip, count)
        schedule = schedule_for_script(name or "step", *self._choice[1:])
        self._loop = Loop(name or "step", schedule)

    def _is_live(self) -> bool:
        """One that was made inside compiled code has no loop, also after a graph break."""
        return not is_tracing() and "_loop" in vars(self)

    @never_compiled_alone
    def close(self) -> None:
        """End the current step and the capture window. Harmless when called again."""
        if self._is_live():
            self._loop.close()

    def __enter__(self: Self) -> Self:
        return self

    @never_compiled_alone
    def __exit__(self, *error: object) -> None:
        self.close()

    @finalizer
    def __del__(self) -> None:
        self.close()


class Stepper(_LoopOwner):
    """`steps` for a loop with nothing to iterate over: call `step()` as each step begins."""

    def __init__(self, name: str | None = None, skip: int = 0, count: int | None = None) -> None:
        if not is_tracing():
            super().__init__(name, skip, count)

    def __reduce__(self) -> tuple[object, ...]:
        return Stepper, self._choice  # a copy counts from 0

    @never_compiled_alone
    def step(self) -> None:
        """End the step before, if any, and begin the next."""
        if self._is_live():
            self._loop.end_step()
            self._loop.begin_step()


class _Iterator(Generic[Item]):
    """One pass over a `steps`. Its public attributes are those of the iterable's own iterator."""

    @never_compiled_alone
    def __init__(self, owner: _LoopOwner, items: Iterator[Item]) -> None:
        self._items, self._loop = items, owner._loop
        self._owner: _LoopOwner | None = owner  # which would close the window if it were dropped
        self._index: int | None = None  # of the step that the last item began

    def __iter__(self) -> Iterator[Item]:
        return self

    @never_compiled_alone
    def __next__(self) -> Item:
        if is_tracing() or self._owner is None:
            return next(self._items)
        loop = self._loop
        self._end_step(None)
        loop.schedule.open_window_if_due()
        try:
            # A step begins only once it has an item, so its wait lies just before it.
            with LoopRange("data"):
                item = next(self._items)
        except StopIteration:
            self._owner = None
            raise
        loop.end_step(verdicts.INTERRUPTED)  # of another iterator, left by a break
        loop.begin_step()
        self._index = loop.index
        return item

    @never_compiled_alone
    def close(self) -> None:
        """Stop iterating, as a generator's `close` does."""
        self._end_step(verdicts.INTERRUPTED)
        self._items, self._owner = iter(()), None

    __del__ = finalizer(close)

    def _end_step(self, verdict: str | None) -> None:
        index, self._index = self._index, None
        if index == self._loop.index:
            self._loop.end_step(verdict)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._items, name)


class _SizedIterator(_Iterator[Item]):
    def __len__(self) -> int:
        return len(self._items)  # type: ignore[arg-type]


class Steps(_LoopOwner, Generic[Item]):
    """What `steps` returns. Its public attributes, such as `dataset`, are the iterable's."""

    def __init__(
        self, iterable: Iterable[Item], skip: int, count: int | None, name: str | None
    ) -> None:
        super().__init__(name, skip, count)
        self._iterable = iterable

    @never_compiled_alone
    def __iter__(self) -> Iterator[Item]:
        if is_tracing():
            return iter(self._iterable)
        # Now, as the program expects: a DataLoader draws random numbers here. It also starts its
        # workers, which is a wait for data, where a built-in container has nothing to wait for.
        may_wait = inspect.isfunction(getattr(type(self._iterable), "__iter__", None))
        with LoopRange("data") if may_wait else nullcontext():
            items = iter(self._iterable)
        return (_SizedIterator if isinstance(items, Sized) else _Iterator)(self, items)

    def __reduce__(self) -> tuple[object, ...]:
        name, skip, count = self._choice
        return steps, (self._iterable, skip, count, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._iterable, name, value)

    def __len__(self) -> int:
        return len(self._iterable)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return not hasattr(self._iterable, "__len__") or len(self) > 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._iterable, name)


@never_compiled_alone
def steps(
    iterable: Iterable[Item], skip: int = 0, count: int | None = None, name: str | None = None
) -> Steps[Item]:
    """Yield every item, marking each step and its wait for data.

    Args:
        skip: How many steps run before the capture window opens, counted across epochs.
        count: How many steps the window holds. By default, all the rest.
        name: The message of the step ranges, "step" by default.
    """
    if is_tracing():
        return iterable  # type: ignore[return-value]
    if not (isinstance(iterable, Iterable) or hasattr(type(iterable), "__getitem__")):
        _arguments.reject("iterable", iterable, "something to iterate over")
    return Steps(iterable, skip, count, name)


@contextmanager
@never_compiled_alone
def _captured() -> Iterator[None]:
    holder = object()
    if script_may_capture():
        window.hold(holder)
    try:
        yield
    finally:
        window.release(holder)


@never_compiled_alone
def capture() -> AbstractContextManager[None]:
    """Open the capture window for a block."""
    return nullcontext() if is_tracing() else _captured()
