"""Runs a function just after a module is imported, without importing it.

sitecustomize loads this file by its path, so it imports nothing from the package.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class _Loader:
    def __init__(self, loader: Any, done: Callable[[], None]) -> None:
        self._loader, self._done = loader, done

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._done()


class _Finder:
    """Stays until the import happens: libraries also look modules up to see if they exist."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action = name, action
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._done)  # type: ignore[assignment]
        return spec

    def cancel(self) -> None:
        if self in sys.meta_path:
            # A new list, since an import further out may be going through the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def _done(self) -> None:
        if self in sys.meta_path:
            self.cancel()
            self._action()


def when_imported(name: str, action: Callable[[], None]) -> Callable[[], None]:
    """Return a function that cancels the wait."""
    finder = _Finder(name, action)
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, finder)
    return finder.cancel
