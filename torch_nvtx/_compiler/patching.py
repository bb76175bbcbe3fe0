"""Patches private parts of torch.compile so that nothing of ours can fail a compilation."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .._errors import warn_once

# Set once a private part has proved to be gone or different.
is_broken = False


@contextmanager
def tolerant() -> Iterator[None]:
    global is_broken
    try:
        yield
    except Exception as error:
        is_broken = True
        warn_once(
            "compile",
            "compiled code gets one range per graph and none per layer, because this torch's "
            f"compiler is not as expected ({error!r}). Upgrade torch_nvtx.",
        )


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original as its first argument."""
    with tolerant():
        original = getattr(owner, name)

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, patched)
