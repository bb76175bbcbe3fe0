"""Compiles the torch-bound part against the running torch, and caches the result.

LibTorch's autograd has no stable ABI, so a wheel holds this part only for the releases that
`make wheel` was given.
"""

import functools
import hashlib
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from .._errors import Error
from . import cache

_PACKAGE = Path(__file__).parents[1]
PREBUILT = _PACKAGE / "prebuilt"
_SOURCES = (
    "include/torch_nvtx/range.h",
    "autograd/*",
    "nvtx/api.h",
    "nvtx/fork_safe_mutex.h",
    "nvtx/hot_path.h",
    "nvtx/per_thread.h",
    "python/autograd_module.cpp",
    "wire/*",
)
_LIBRARIES = ["-lc10", "-ltorch_cpu", "-ltorch_python", "-ldl"]
_MOST_SECONDS_TO_WAIT = 900
_FINGERPRINT_BYTES = 1 << 20

# Parsing torch's headers takes most of the time, so the sources compile as two units.
_UNITS = (
    (
        "autograd/engine_watch",
        "autograd/node_events",
        "autograd/passes",
        "autograd/backward",
        "autograd/markers",
        "autograd/memory",
        "autograd/signatures",
    ),
    (
        "autograd/operators",
        "autograd/collectives",
        "autograd/copies",
        "autograd/profiler",
        "python/autograd_module",
    ),
)


@functools.cache
def installed_torch() -> tuple[Path, str]:
    """torch's folder and version, without the seconds that importing it takes."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise Error(f"torch is not installed for {sys.executable}. Run `pip install torch`.")
    folder = Path(spec.origin).parent
    version: str = runpy.run_path(str(folder / "version.py"))["__version__"]
    if _release(version) < (2, 10):
        raise Error(f"torch {version} is too old. Upgrade it to 2.10 or newer.")
    return folder, version


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


def source_folder() -> Path:
    """Wheels hold the C++ sources inside the package; a checkout has them beside it."""
    shipped = _PACKAGE / "csrc"
    return shipped if shipped.is_dir() else _PACKAGE.parent / "csrc"


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not command or shutil.which(command[0]) is None:
        raise Error(
            f"the C++ compiler {shlex.join(command)!r} was not found. Install one "
            "(apt install g++, or dnf install gcc-c++) or name it in CXX."
        )
    return command


def header_folders() -> list[Path]:
    python, torch = Path(sysconfig.get_path("include")), installed_torch()[0] / "include"
    if not (python / "Python.h").is_file():
        raise Error(
            f"Python.h is not in {python}. Install Python's headers "
            "(apt install python3-dev, or dnf install python3-devel)."
        )
    if not (torch / "ATen" / "record_function.h").is_file():
        raise Error(f"torch's headers are not in {torch}. Install torch again, with pip.")
    return [python, torch, torch / "torch/csrc/api/include"]


def language_standard() -> str:
    return "-std=c++17" if _release(installed_torch()[1]) < (2, 11) else "-std=c++20"


def _flags() -> list[str]:
    return [language_standard(), "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-fno-plt"]


def _fingerprint(library: Path) -> bytes:
    """Tells builds of torch apart, without reading hundreds of megabytes.

    The symbols and the linker's build id lie at the ends of the file. Its time would not do: that
    changes when a container image is exported or unpacked.
    """
    size = library.stat().st_size
    with library.open("rb") as file:
        start = file.read(_FINGERPRINT_BYTES)
        file.seek(max(size - _FINGERPRINT_BYTES, 0))
        return b"%d" % size + start + file.read()


def library_path() -> Path:
    """Where the library for these sources, this Python and this very torch is, or will be."""
    torch, version = installed_torch()
    abi = sysconfig.get_config_var("SOABI")
    key = hashlib.sha256(repr((_flags(), _UNITS, abi, version)).encode())
    # Builds from source share a version number, so the library file itself is part of the key.
    key.update(_fingerprint(torch / "lib" / "libtorch_cpu.so"))
    for pattern in _SOURCES:
        for path in sorted(source_folder().glob(pattern)):
            key.update(path.read_bytes())
    name = f"torch-{version}-{key.hexdigest()[:16]}"
    prebuilt = PREBUILT / name / "_autograd.so"
    return prebuilt if cache.is_whole(prebuilt) else cache.library_path(name)


def build() -> Path:
    """Return the cached library, compiling it first if it is missing or damaged."""
    try:
        library = library_path()
        if not cache.is_whole(library):
            _build_once(library)
    except OSError as error:
        raise Error(
            f"the autograd extension could not be built: {error}. "
            "Set TORCH_NVTX_CACHE to a writable folder."
        ) from error
    return library


def _build_once(library: Path) -> None:
    command = [*compiler(), *_flags()]
    version = installed_torch()[1]
    command += [
        f"-I{source_folder()}",
        f"-I{source_folder()}/include",
        *(f"-isystem{folder}" for folder in header_folders()),
    ]
    folder = library.parent
    folder.mkdir(parents=True, exist_ok=True)
    print(
        f"torch_nvtx: building the autograd extension for torch {version} in {folder}. "
        "This happens once and takes about a minute.",
        file=sys.stderr,
        flush=True,
    )
    with _exclusive(folder):
        if cache.is_whole(library):
            return
        with tempfile.TemporaryDirectory(prefix="building-", dir=folder) as private:
            built = _compile(command, Path(private), log=folder / "build.log")
            cache.seal(built)
            built.replace(library)


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """Let one process build while the others wait. The kernel frees a killed process's lock."""
    from filelock import FileLock  # slow to import, and most runs find the library built

    with ExitStack() as undo:
        # Some cluster file systems have no locks, or stale ones. Each rank then builds, safely.
        with suppress(NotImplementedError, OSError):
            undo.enter_context(FileLock(folder / "lock", _MOST_SECONDS_TO_WAIT))
            for left_by_a_killed_build in folder.glob("building-*"):
                shutil.rmtree(left_by_a_killed_build, ignore_errors=True)
        yield


def _compile(command: list[str], private: Path, log: Path) -> Path:
    def compile_unit(index: int) -> str:
        source, result = private / f"{index}.cpp", str(private / f"{index}.o")
        source.write_text("".join(f'#include "{name}.cpp"\n' for name in _UNITS[index]))
        _run([*command, "-c", str(source), "-o", result], log)
        return result

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_unit, range(len(_UNITS))))
    built = private / "_autograd.so"
    libraries = [f"-L{installed_torch()[0] / 'lib'}", *_LIBRARIES]
    _run([*command, "-shared", *objects, *libraries, "-o", str(built)], log)
    return built


def _run(command: list[str], log: Path) -> None:
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode == 0:
        return
    with suppress(OSError):
        log.write_text(f"{shlex.join(command)}\n{done.stdout}", encoding="utf-8")
    errors = (line for line in done.stdout.splitlines() if "error" in line)
    raise Error(
        f"the compiler {command[0]!r} failed: {next(errors, f'exit code {done.returncode}')}. "
        f"Its output is in {log}. Name a C++20 compiler in CXX, such as g++ 11 or newer."
    )
