"""Finds Nsight Systems, and has it export its reports."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from .._errors import Error
from . import cache

HOW_TO_INSTALL_NSYS = "Install Nsight Systems, and put nsys on PATH or name it in TORCH_NVTX_NSYS."
_OLDEST_YEAR = 2023  # nothing older has been tried


def find_nsys() -> str | None:
    chosen = os.environ.get("TORCH_NVTX_NSYS")
    if not chosen:
        return shutil.which("nsys")
    if (found := shutil.which(os.path.expanduser(chosen))) is None:  # noqa: PTH111
        raise Error(
            f"TORCH_NVTX_NSYS names {chosen!r}, which is not a program. Correct or unset it."
        )
    return found


def run_nsys(nsys: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [nsys, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise Error(f"{nsys} does not run: {error.strerror}. {HOW_TO_INSTALL_NSYS}") from error


@functools.cache
def version_of(nsys: str) -> str | None:
    found = re.search(r"version (\d{4}\.\d+\.\d+)", run_nsys(nsys, "--version").stdout)
    return found[1] if found else None


def _why_too_old(nsys: str) -> str | None:
    if (version := version_of(nsys)) is not None and int(version[:4]) < _OLDEST_YEAR:
        return f"it is version {version}, and {_OLDEST_YEAR}.1 or newer is needed"
    return None


def check_version(nsys: str) -> None:
    if (fault := _why_too_old(nsys)) is not None:
        raise Error(f"{nsys} cannot be used, because {fault}. Upgrade it, or pass --backend torch.")


@functools.cache
def options_of(nsys: str, command: str) -> frozenset[str]:
    """The names in its help, both short and long."""
    lines = re.findall(r"^\t(?:(-\w), )?(--[\w-]+)", run_nsys(nsys, command, "--help").stdout, re.M)
    return frozenset(name for names in lines for name in names if name)


def why_it_writes_no_report(nsys: str) -> str | None:
    """Try it, since its importer may be missing or may lack a library. A success is remembered."""
    if (fault := _why_too_old(nsys)) is not None:
        return fault
    found = Path(nsys).resolve()
    key = hashlib.sha256(repr((found, found.stat().st_size)).encode()).hexdigest()[:16]
    works = cache.library_path(f"nsys-{key}").with_name("works")
    if works.exists():
        return None
    with tempfile.TemporaryDirectory(prefix="torch_nvtx-") as folder:
        flags = "--trace=nvtx", "--sample=none", "--cpuctxsw=none"
        done = run_nsys(nsys, "profile", *flags, f"--output={folder.replace('%', '%%')}/p", "true")
        if not Path(folder, "p.nsys-rep").exists():
            if Path(folder, "p.qdstrm").exists():
                return "it has no working importer, and leaves only a .qdstrm"
            return f"it fails: {' '.join(done.stdout.split())[:200]}"
    with suppress(OSError):
        works.parent.mkdir(parents=True, exist_ok=True)
        works.touch()
    return None


def export(report: Path, folder: Path) -> Path:
    """Export `report` to SQLite in `folder`."""
    nsys = find_nsys()
    if nsys is None:
        raise Error(f"reading a .nsys-rep takes nsys, and none was found. {HOW_TO_INSTALL_NSYS}")
    # Through a link, since nsys expands % in a name and insists on the suffix.
    link, target = folder / "profile.nsys-rep", folder / "profile.sqlite"
    link.symlink_to(report.absolute())
    done = run_nsys(
        nsys, "export", "--type=sqlite", "--quiet=true", f"--output={target}", str(link)
    )
    if done.returncode != 0 or not target.is_file():
        said = " ".join(done.stdout.replace(str(link), report.name).split())[:300]
        raise Error(f"it is damaged, or newer than {nsys}, which could not export it: {said}")
    return target
