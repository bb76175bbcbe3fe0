"""The ranges and marks that Python makes for torch_nvtx itself. csrc/wire/wire.h explains each."""

import functools

from .._core import Meaning, Scope, own_scope


def step(name: str, number: int) -> Scope:
    return own_scope(Meaning.STEP, name, number)


def part(name: str) -> Scope:
    """Of a step, such as `data`, or a trainer's stage."""
    return own_scope(Meaning.STEP_PART, name)


def epoch(number: int) -> Scope:
    return own_scope(Meaning.EPOCH, None, number)


def whole_graph(name: str) -> Scope:
    """Stands for the layers of a compiled graph that cannot be told apart."""
    return own_scope(Meaning.LAYER, f"compiled {name}")


def communication() -> Scope:
    return own_scope(Meaning.COMMUNICATION)


def window() -> Scope:
    return own_scope(Meaning.WINDOW)


def own_wait() -> Scope:
    return own_scope(Meaning.OWN_WAIT)


_remembered = functools.lru_cache(maxsize=64)(functools.partial(own_scope, Meaning.VERDICT))


def mark_verdict(text: str, distance: int | None = None) -> None:
    _remembered(text, distance).mark()


def mark_recompilation(cause: str, nanoseconds: int, is_forward: bool) -> None:
    own_scope(Meaning.RECOMPILATION, f"{is_forward:d}|{cause}", nanoseconds).mark()
