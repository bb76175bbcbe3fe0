"""Where the built autograd extension is kept, and whether what lies there is whole."""

import hashlib
import os
import stat
import tempfile
from pathlib import Path

from .._errors import Error

_DIGEST_BYTES = hashlib.sha256().digest_size


def library_path(key: str) -> Path:
    """Where the library with this key is, or is to be built."""
    name = Path(key, "_autograd.so")
    if chosen := os.environ.get("TORCH_NVTX_CACHE"):
        return _with_home(chosen).absolute() / name
    usual = _with_home(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "torch_nvtx" / name
    # A container's user often has no home folder, or one that is read-only.
    if usual.is_absolute() and (can_be_written(usual) or is_whole(usual)):
        return usual
    return _private_temporary_folder() / name


def can_be_written(path: Path) -> bool:
    # Unlike Path.exists, this is false for a path that may not be searched.
    existing = next(folder for folder in path.parents if os.access(folder, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def seal(library: Path) -> None:
    """Append the file's checksum, which the loader ignores, and write it through to the disk."""
    with library.open("r+b") as file:
        file.write(hashlib.sha256(file.read()).digest())
        file.flush()
        os.fsync(file.fileno())


def is_whole(library: Path) -> bool:
    """Loading a library that was cut short kills the process with SIGBUS, so ask this first."""
    try:
        content = library.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


def _with_home(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises if there is no home)


def _private_temporary_folder() -> Path:
    """Code is loaded from it, so nobody else may be able to write there."""
    folder = Path(tempfile.gettempdir(), f"torch_nvtx-cache-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise Error(
            f"there is no writable home folder for the cache, and {folder} is not yours alone. "
            "Set TORCH_NVTX_CACHE to a writable folder."
        )
    return folder
