import ctypes
import subprocess
import tempfile

from torch_nvtx._toolchain import build


def compile_and_load(source, *libraries):
    """Build one C++ file against the running torch."""
    flags = [build.language_standard(), "-shared", "-fPIC", f"-L{build.installed_torch()[0]}/lib"]
    flags += [f"-I{folder}" for folder in build.header_folders()]
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        subprocess.run(
            [*build.compiler(), *flags, source, *libraries, "-o", library.name], check=True
        )
        return ctypes.CDLL(library.name)
