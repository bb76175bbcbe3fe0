"""How `torch-nvtx trigger` reaches `torch-nvtx profile --on-demand`: by a socket in its folder."""

import json
import os
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import Error
from . import _command_folder
from ._job import Job, JobEnded

_COMMAND = "torch-nvtx profile --on-demand"
_SOCKET = "torch_nvtx-trigger"
_ENDED = "the job ended before the window was over"


@contextmanager
def listening() -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(os.fspath(_command_folder.find(os.getpid()) / _SOCKET))
        server.listen()
        server.settimeout(0.2)
        yield server


def _is_own_user(connection: socket.socket) -> bool:
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", peer)[1] == os.geteuid())


def _answer(connection: socket.socket, job: Job, default_count: int) -> dict[str, str]:
    connection.settimeout(5)
    with connection.makefile("rb") as stream:
        asked = json.loads(stream.readline(1000))
    if not _is_own_user(connection):
        return {"error": "only the job's own user can trigger it"}

    def is_wanted() -> bool:
        """The trigger sends nothing more, so its socket is readable only once it has gone."""
        return not select.select([connection], [], [], 0)[0]

    try:
        count, patience = int(asked["steps"] or default_count), float(asked["wait"])
        path = job.record_window(count, patience, is_wanted)
    except JobEnded:
        return {"error": _ENDED}
    except (Error, OSError) as error:
        return {"error": str(error)}
    return {"path": os.fspath(path.absolute())}


def serve(server: socket.socket, job: Job, default_count: int) -> None:
    """Answer one trigger at a time, until the job ends."""
    while not job.ended.is_set():
        job.statuses()  # which learns how long its steps take
        with suppress(OSError, ValueError, KeyError, TypeError), server.accept()[0] as connection:
            connection.sendall(json.dumps(_answer(connection, job, default_count)).encode())


def ask(pid: int, count: int | None, patience: float) -> Path:
    """Have a window recorded, and return where it is."""
    address = _command_folder.find(pid, _COMMAND) / _SOCKET
    if not address.is_socket():
        raise Error(f"process {pid} is not a `{_COMMAND}`")
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(os.fspath(address))
            connection.sendall(json.dumps({"steps": count, "wait": patience}).encode() + b"\n")
            with connection.makefile("rb") as stream:
                answer = json.loads(stream.read())
    except (OSError, ValueError):
        raise Error(_ENDED) from None
    if "error" in answer:
        raise Error(answer["error"])
    return Path(answer["path"])
