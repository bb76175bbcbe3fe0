"""Replaces the user's files in ways that keep the old ones if the new ones fail."""

import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Afterwards the file holds either all of `content` or what it held before."""
    if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
        path.write_bytes(content)
        return
    target = path.resolve()
    draft = target.with_name(f".torch_nvtx-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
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
