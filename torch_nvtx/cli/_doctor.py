"""Check torch, the compiler, the headers, the cache, nsys and the GPU."""

import argparse
import os
import shlex
import subprocess
from collections.abc import Callable

from .._errors import Error
from .._toolchain import build
from .._toolchain.nsys import HOW_TO_INSTALL_NSYS, find_nsys, run_nsys
from ..report._text import printable


def _torch() -> str:
    folder, version = build.installed_torch()
    try:
        import torch  # noqa: F401
    except Exception as error:
        raise Error(f"torch {version} does not import: {error}. Install it again.") from error
    return f"{version} in {folder}"


def _compiler() -> str:
    command = build.compiler()
    probe = [*command, build.language_standard(), "-fsyntax-only", "-x", "c++", "-"]
    done = subprocess.run(probe, input=b"#include <optional>\n", capture_output=True)
    if done.returncode != 0:
        raise Error(f"{shlex.join(probe)} fails. Name g++ 11 or newer in CXX.")
    version = subprocess.run(
        [*command, "--version"], capture_output=True, text=True, errors="replace"
    )
    return version.stdout.partition("\n")[0] or shlex.join(command)


def _headers() -> str:
    folders = build.header_folders()
    return f"Python's in {folders[0]}, torch's in {folders[1]}"


def _cache() -> str:
    library = build.library_path()
    if library.is_file():
        return f"the extension is built, in {library.parent}"
    existing = next(folder for folder in library.parents if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise Error(f"{existing} is not a writable folder. Set TORCH_NVTX_CACHE to one.")
    return f"{build.cache_folder()} is writable. Run `torch-nvtx build` to fill it ahead of time."


def _nsys_version() -> str:
    nsys = find_nsys()
    if nsys is None:
        raise Error(f"not found, so profiles show CPU time only. {HOW_TO_INSTALL_NSYS}")
    done = run_nsys(nsys, "--version")
    if done.returncode != 0:
        raise Error(f"{nsys} --version fails. {HOW_TO_INSTALL_NSYS}")
    return f"{done.stdout.strip()}, at {nsys}"


def _gpu() -> str:
    _torch()
    import torch

    if torch.version.cuda is None:
        raise Error("this torch is built without CUDA. For GPU time, install a CUDA build.")
    if not torch.cuda.is_available():
        raise Error("torch sees none. Check `nvidia-smi`, the driver and CUDA_VISIBLE_DEVICES.")
    return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))


# Each with whether gradient ranges need it.
_CHECKS: dict[str, tuple[Callable[[], str], bool]] = {
    "torch": (_torch, True),
    "compiler": (_compiler, True),
    "headers": (_headers, True),
    "cache": (_cache, True),
    "nsys": (_nsys_version, False),
    "GPU": (_gpu, False),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> int:
    code = 0
    for name, (check, is_needed) in _CHECKS.items():
        try:
            verdict, text = "ok", check()
        except (Error, OSError) as error:
            verdict, text = "FAIL" if is_needed else "warn", str(error)
            code |= is_needed
        print(f"{verdict:<5} {name:<9} {printable(text)}", flush=True)
    return code
