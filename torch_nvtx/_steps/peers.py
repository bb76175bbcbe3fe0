"""Tells a rank when the other ranks of its node have finished their capture windows.

It uses record locks on one empty file. The kernel frees the locks of a rank that dies, and forked
workers inherit none, so there is no state to go stale.
"""

import hashlib
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from .. import _ranks

# A rank locks the byte at its local rank once it has arrived, and _BUSY + its pid while it is busy.
_BUSY = 1 << 22


class Peers:
    def __init__(self) -> None:
        self.place = place = _ranks.place()
        self._size, self._rank = place.local_size or 0, place.local_rank or 0
        # Each rank may run under an nsys of its own, so the launcher's job comes first.
        job = place.job if self._size and place.job else os.environ.get("NSYS_PROFILING_SESSION_ID")
        key = hashlib.sha256(repr((os.getuid(), job)).encode()).hexdigest()[:16]
        self._awaited = set(range(self._size)) - {self._rank}
        self._mutex = threading.Lock()
        self._name = f"torch_nvtx-{key}.lock"
        self._file: int | None = None
        self._open()

    def _open(self) -> None:
        self._file = None
        with suppress(OSError):  # then every rank is on its own
            path = Path(tempfile.gettempdir(), self._name)
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            self._identity = os.fstat(self._file)

    def _reopen_if_closed(self) -> None:
        """The program may have closed our descriptor, and opened its own file under that number."""
        with suppress(OSError):
            if self._file is None or os.path.samestat(os.fstat(self._file), self._identity):
                return
        self._open()

    def set_busy(self, busy: bool) -> None:
        self._lock(os.F_TLOCK if busy else os.F_ULOCK, _BUSY + os.getpid(), 1)
        self._lock(os.F_TLOCK, self._rank, 1)

    def any_busy(self) -> bool:
        return not self._lock(os.F_TEST, _BUSY, 0)

    def all_arrived(self) -> bool:
        """A rank that was seen once stays arrived, though it may have ended since."""
        self._awaited = {rank for rank in self._awaited if self._lock(os.F_TEST, rank, 1)}
        return self._file is None or not self._awaited

    def _lock(self, command: int, offset: int, length: int) -> bool:
        """False if another process holds one of these bytes. Length 0 runs to the end."""
        with self._mutex:
            self._reopen_if_closed()
            if self._file is None:
                return True
            try:
                os.lseek(self._file, offset, os.SEEK_SET)
                os.lockf(self._file, command, length)
            except OSError as error:
                return not isinstance(error, BlockingIOError | PermissionError)
        return True
