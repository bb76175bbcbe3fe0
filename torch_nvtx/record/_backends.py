"""How to run a command under each profiler."""

import glob
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from .._errors import Error
from ._plan import Plan

_SUFFIX = ".nsys-rep"
_MOST_WINDOWS = 1_000_000


@dataclass(frozen=True)
class Launch:
    command: list[str]
    environment: dict[str, str]
    is_nsys: bool = False


def recorder_library() -> Path:
    spec = find_spec("torch_nvtx.record._recorder")
    if spec is None or spec.origin is None:
        raise Error(
            f"the compiled parts of torch_nvtx are not in {Path(__file__).parents[1]}. "
            "In a checkout, run `pip install -e .`, or work from another folder."
        )
    return Path(spec.origin)


def _numbered(folder: Path, stem: str, suffix: str) -> list[Path]:
    """STEM.1, STEM.2 and so on, in order."""
    found = {
        p: p.name[len(stem) + 1 :].removesuffix(suffix)
        for p in folder.glob(f"{glob.escape(stem)}.*{suffix}")
    }
    return sorted((path for path in found if found[path].isdecimal()), key=lambda p: int(found[p]))


class Nsys:
    """Writes one report for all processes."""

    def __init__(self, program: str, flags: Sequence[str], force: bool = False) -> None:
        self.title = f"nsys ({program})"
        self._program, self._flags, self._force = program, flags, force
        # Replayed kernels find their layers through the graph's capture, which comes before any
        # window. So the recording begins there, and the report cuts the window out.
        self.traces_graph_nodes = "--cuda-graph-trace=node" in "=".join(flags)
        self.follows_window = not self._is_given("--capture-range", "-c")
        if self._is_given("-o", "--output"):
            raise Error("name the report with --output, and not through --nsys")

    def path_for(self, stem: Path) -> Path:
        return stem if stem.suffix == _SUFFIX else stem.with_name(stem.name + _SUFFIX)

    def files_in(self, path: Path) -> list[Path]:
        return [path] if path.is_file() else []

    def windows_of(self, path: Path) -> list[Path]:
        return _numbered(path.parent, path.stem, _SUFFIX)

    def prepare_window(self, path: Path, number: int, scratch: Path) -> None:
        """nsys numbers its reports itself."""

    def launch(self, command: Sequence[str], path: Path, plan: Plan, scratch: Path) -> Launch:
        windowed = plan.is_windowed
        # Sampling needs rights that containers lack, and the table has no use for it.
        defaults = {
            ("--trace", "-t"): "cuda,nvtx",
            ("--sample", "-s"): "none",
            ("--cpuctxsw",): "none",
        }
        if self._force:  # for what --export writes beside the report
            defaults["--force-overwrite", "-f"] = "true"
        if windowed and not self._is_given("--capture-range", "-c"):
            defaults["--capture-range",] = "nvtx"
            name = "recording" if self.traces_graph_nodes else "capture"
            defaults["--nvtx-capture", "-p"] = f"{name}@torch_nvtx"
        if windowed or self._is_given("--capture-range", "-c"):
            defaults["--capture-range-end",] = "stop"  # by default, nsys kills the job
        if plan.on_demand:  # without `async`, it holds all reports back until the job ends
            defaults["--capture-range-end",] = f"repeat:{_MOST_WINDOWS}:async"
        flags = [f"{key[0]}={value}" for key, value in defaults.items() if not self._is_given(*key)]
        output = str(path).replace("%", "%%")
        return Launch(
            [self._program, "profile", *flags, *self._flags, f"--output={output}", *command],
            {},
            is_nsys=True,
        )

    def _is_given(self, *names: str) -> bool:
        return any(
            flag.partition("=")[0] == name or (len(name) == 2 and flag.startswith(name))
            for flag in self._flags
            for name in names
        )


class _TraceFolder:
    """Writes a folder with a trace for each process."""

    traces_graph_nodes = False
    follows_window = True

    def path_for(self, stem: Path) -> Path:
        return stem

    def files_in(self, path: Path) -> list[Path]:
        return sorted(path.glob("torch_nvtx-*.json"))

    def windows_of(self, path: Path) -> list[Path]:
        return _numbered(path.parent, path.name, "")

    def prepare_window(self, path: Path, number: int, scratch: Path) -> None:
        path.with_name(f"{path.name}.{number}").mkdir(exist_ok=True)


class Recorder(_TraceFolder):
    title = "the built-in recorder, which sees CPU time only"

    def prepare_window(self, path: Path, number: int, scratch: Path) -> None:
        super().prepare_window(path, number, scratch)
        with (scratch / "window").open("r+b") as file:  # laid out in csrc/recorder/window.h
            os.pwrite(file.fileno(), struct.pack("i", number), struct.calcsize("i"))

    def launch(self, command: Sequence[str], path: Path, plan: Plan, scratch: Path) -> Launch:
        if not plan.on_demand:
            path.mkdir(exist_ok=True)
        environment = {
            "NVTX_INJECTION64_PATH": str(recorder_library()),
            "TORCH_NVTX_TRACE_DIR": os.fspath(path.absolute()),
        }
        if plan.is_windowed:
            (scratch / "window").touch()
            environment["TORCH_NVTX_WINDOW_FILE"] = str(scratch / "window")
        return Launch(list(command), environment)


class TorchProfiler(_TraceFolder):
    """The plan tells each process to run it."""

    title = "torch.profiler"

    def launch(self, command: Sequence[str], path: Path, plan: Plan, scratch: Path) -> Launch:
        if not plan.on_demand:
            path.mkdir(exist_ok=True)
        return Launch(list(command), {})


Backend = Nsys | Recorder | TorchProfiler


def has_gpu() -> bool:
    """By the device files of NVIDIA's driver, AMD's and WSL's, since torch is slow to import."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(any(Path("/dev").glob(n)) for n in ("nvidia[0-9]*", "kfd", "dxg"))
