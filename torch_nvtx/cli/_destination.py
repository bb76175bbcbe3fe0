"""Chooses where a profile goes, so that runs which start together never share a name."""

import fcntl
import glob
import itertools
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .. import _ranks
from .._errors import Error
from ..record._backends import Backend


def _claim(path: Path, undo: ExitStack, takes_abandoned: bool) -> bool:
    """Hold a hidden file beside the profile. A killed run leaves it behind, but not its lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    marker = path.with_name(f".{path.name}.in-use")
    try:
        descriptor, is_new = os.open(marker, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
    except FileExistsError:
        if not takes_abandoned:
            return False
        descriptor, is_new = os.open(marker, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), False
    undo.callback(os.close, descriptor)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some cluster file systems have no locks at all
        if isinstance(error, BlockingIOError | PermissionError) or not is_new:
            return False
    undo.callback(marker.unlink, missing_ok=True)
    return True


def _new_name(backend: Backend, undo: ExitStack) -> Path:
    place = _ranks.launched_place()
    ending = f"-rank{place.rank}" if (place.size or 1) > 1 else ""

    def is_free(stem: Path) -> bool:
        return not stem.exists() and not any(stem.parent.glob(f"{glob.escape(stem.name)}.*"))

    stems = (Path("profiles", f"run{number}{ending}") for number in itertools.count(1))
    # Again after the claim, since its last holder may have finished in between.
    return backend.path_for(
        next(s for s in stems if is_free(s) and _claim(s, undo, False) and is_free(s))
    )


def _given_name(given: Path, backend: Backend, force: bool, undo: ExitStack) -> Path:
    if not given.name:
        raise Error(f"--output must name the profile, which {str(given)!r} does not")
    rank = str(_ranks.launched_place().rank or 0)
    filled = str(given).replace("{rank}", rank).replace("{host}", socket.gethostname())
    path = backend.path_for(Path(filled))
    if not _claim(path, undo, takes_abandoned=True):
        raise Error(f"another run is writing to {path}. Put {{rank}} or {{host}} into --output.")
    if backend.files_in(path) and not force:
        raise Error(f"{path} holds a profile. Choose another name, or overwrite it with --force.")
    return path


@contextmanager
def reserved(given: Path | None, backend: Backend, force: bool) -> Iterator[Path]:
    with ExitStack() as undo:
        try:
            path = _given_name(given, backend, force, undo) if given else _new_name(backend, undo)
        except OSError as error:
            raise Error(f"{error.filename}: {error.strerror}") from error
        yield path
