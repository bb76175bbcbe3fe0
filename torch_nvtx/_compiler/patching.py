"""Patches private parts of torch.compile so that nothing of ours can fail a compilation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._errors import warn_without_raising
from .._session.patches import AnyFunction, Patches
from .state import compiler


@contextmanager
def tolerant() -> Iterator[None]:
    """The guard for code that relies on the compiler's private parts."""
    try:
        yield
    except Exception as error:
        compiler.is_broken = True
        warn_without_raising(
            "compile",
            "compiled code gets one range per graph and none per layer, because this torch's "
            f"compiler is not as expected ({error!r}). Upgrade torch_nvtx.",
        )


def wrap(patches: Patches, owner: object, name: str, wrapper: AnyFunction) -> None:
    """`wrapper` gets the original as its first argument."""

    def make(original: AnyFunction) -> AnyFunction:
        def patched(*args: Any, **kwargs: Any) -> Any:
            if patches.is_undone:
                return original(*args, **kwargs)
            return wrapper(original, *args, **kwargs)

        return patched

    with tolerant():
        patches.wrap(owner, name, make)
