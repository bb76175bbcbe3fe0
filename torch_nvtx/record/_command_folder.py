"""How other commands find the private folder of a running `torch-nvtx profile`.

It keeps the folder open. So the way to it leads through /proc/PID/fd, which only the job's own user
can read.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import Error
from ._plan import layout

_SIGN = "torch_nvtx-command"


@contextmanager
def published(folder: Path) -> Iterator[None]:
    (folder / _SIGN).write_text(layout())
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield
    finally:
        os.close(descriptor)


def find(pid: int, what: str = "torch-nvtx profile") -> Path:
    """The path is short enough for a socket's, which the folder's own may not be."""
    try:
        folders = list(Path(f"/proc/{pid}/fd").iterdir())
    except FileNotFoundError:
        raise Error(f"there is no process {pid}. Its job may have ended.") from None
    except PermissionError:
        raise Error(f"process {pid} has ended, or belongs to another user") from None
    for folder in folders:
        with suppress(OSError):
            if (folder / _SIGN).read_text() != layout():
                raise Error(f"process {pid} is a `torch-nvtx` of another version. Use that one.")
            return folder
    raise Error(f"process {pid} has ended, or is not a `{what}`")
