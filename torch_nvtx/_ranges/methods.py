"""A range for every method of a class."""

import inspect
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

from torch import nn

from .. import _arguments
from .blocks import Options, Range
from .decorators import decorate, is_decorated

__all__ = ["REGISTRY", "annotate_all_methods"]

Class = TypeVar("Class", bound=type)

# These run on each use of an attribute or an operator, or while a class or the interpreter is only
# half there.
_PLUMBING = {
    f"__{name}__"
    for names in (
        "getattribute getattr setattr delattr get set delete set_name hash eq del new",
        "init_subclass class_getitem subclasshook torch_function torch_dispatch",
        "annotate annotate_func",
    )
    for name in names.split()
}

_INHERITED = object()

# For each annotated class, the names that it has had wrapped.
_wrapped: "weakref.WeakKeyDictionary[type, set[str]]" = weakref.WeakKeyDictionary()


def _function_of(attribute: Any) -> Any:
    return attribute.__func__ if isinstance(attribute, staticmethod | classmethod) else attribute


def _with_subclasses(cls: type) -> Iterator[type]:
    yield cls
    child: type
    for child in type.__subclasses__(cls):
        yield from _with_subclasses(child)


def _unwrap(cls: type, name: str, only_if_inherited: bool = False) -> None:
    wrapper = _function_of(vars(cls).get(name))
    original = getattr(wrapper, "_torch_nvtx_replaces", None)
    if name not in _wrapped.get(cls, ()) or original is None:
        return
    if original is _INHERITED:
        delattr(cls, name)
    elif only_if_inherited:
        return
    else:
        setattr(cls, name, original)
    _wrapped[cls].discard(name)


class _Registry:
    def __init__(self) -> None:
        self._exempt: weakref.WeakKeyDictionary[type, set[str]] = weakref.WeakKeyDictionary()

    def add(self, cls: type, name: str) -> None:
        """Exempt a method of `cls` and its subclasses, before or after they are annotated."""
        _check_class(cls)
        if not hasattr(cls, _arguments.text("name", name)):
            raise ValueError(f"name must be a method of {cls.__name__}, and {name!r} is not")
        self._exempt.setdefault(cls, set()).add(name)
        for member in _with_subclasses(cls):
            _unwrap(member, name)

    def _exempts(self, cls: type, name: str) -> bool:
        return any(name in self._exempt.get(base, ()) for base in cls.__mro__)


REGISTRY = _Registry()


def _is_torchs_own(base: type, cls: type) -> bool:
    """torch compares such methods by identity, or wraps them itself. A layer's are safe."""
    is_layer = issubclass(base, nn.Module) and base is not nn.Module
    return base is not cls and base.__module__.startswith("torch.") and not is_layer


def _check_class(cls: object) -> None:
    if not isinstance(cls, type):
        _arguments.reject("cls", cls, "a class")


def _wrap(cls: type, name: str, attribute: Any) -> None:
    def next_in_order(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A copy of the base's method would hide an override that a subclass mixes in between.
        return getattr(super(cls, self), name)(*args, **kwargs)

    is_own = name in vars(cls)
    instead = None if is_own or isinstance(attribute, staticmethod) else next_in_order
    block = Range(f"{cls.__name__}.{name}", Options(), True)
    wrapper = decorate(attribute, lambda _: block, instead)
    _function_of(wrapper)._torch_nvtx_replaces = attribute if is_own else _INHERITED
    for member in _with_subclasses(
        cls
    ):  # a subclass that was annotated first would double the range
        _unwrap(member, name, only_if_inherited=True)
    setattr(cls, name, wrapper)
    _wrapped.setdefault(cls, set()).add(name)


def annotate_all_methods(cls: Class) -> Class:
    """Give each method a range called "Class.method", and return the class.

    Inherited methods count, but of torch's only a layer's. Base classes stay as they are.
    """
    _check_class(cls)
    found = {
        name: (base, value) for base in cls.__mro__[::-1] for name, value in vars(base).items()
    }
    for name, (base, attribute) in found.items():
        function = _function_of(attribute)
        is_wanted = (
            not _is_torchs_own(base, cls) and name not in _PLUMBING and inspect.isfunction(function)
        )
        if is_wanted and not is_decorated(function) and not REGISTRY._exempts(cls, name):
            _wrap(cls, name, attribute)
    return cls
