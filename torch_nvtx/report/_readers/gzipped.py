"""Unpacks a gzipped file, within a limit."""

import gzip
import zlib
from pathlib import Path

from ..._errors import Error
from .json_trace import MAX_BYTES

MAGIC = b"\x1f\x8b"
# Real traces shrink to a tenth or a thirtieth. This bound is what makes a refusal quick.
_MAX_RATIO = 200
_ALWAYS_ALLOWED = 256 << 20


def unpack(path: Path, target: Path) -> Path:
    try:
        with path.open("rb") as packed, gzip.open(packed) as source, target.open("wb") as out:
            while piece := source.read(1 << 20):
                out.write(piece)
                if out.tell() > min(max(_MAX_RATIO * packed.tell(), _ALWAYS_ALLOWED), MAX_BYTES):
                    raise Error(
                        f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB, or of "
                        f"{_MAX_RATIO} times its size"
                    )
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Error("it is gzipped, and cut short or damaged. Copy it again.") from error
    return target
