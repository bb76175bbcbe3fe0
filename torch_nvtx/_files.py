"""Replaces the user's files in ways that keep the old ones if the new ones fail."""

import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_DESCRIPTOR = re.compile(r"/dev/(stdout|stderr|fd/\d+)|/proc/\w+/fd/\d+")


def write_whole(path: Path, content: bytes) -> None:
    """Afterwards the file holds either all of `content` or what it held before."""
    if path.exists() and (not path.is_file() or _DESCRIPTOR.fullmatch(str(path.absolute()))):
        with path.open("ab") as stream:  # a pipe, or /dev/stdout and the file behind that
            stream.write(content)
        return
    target = path.resolve()
    draft = target.with_name(f".torch_nvtx-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        if target.exists() and target.stat().st_nlink > 1:  # the draft has shown that there is room
            draft.unlink()
            target.write_bytes(content)
        else:
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def set_aside(list_files: Callable[[], list[Path]]) -> Iterator[None]:
    """Move the files out of the way, and put them back unless the block makes new ones."""
    earlier = list_files()
    if not earlier:
        yield
        return
    folder = Path(tempfile.mkdtemp(prefix="earlier-", dir=earlier[0].parent))
    is_replaced = False
    try:
        for file in earlier:
            file.rename(folder / file.name)
        yield
        is_replaced = bool(list_files())
    finally:
        for file in list(folder.iterdir()):
            if is_replaced:
                file.unlink()
            else:
                file.replace(folder.parent / file.name)
        folder.rmdir()
