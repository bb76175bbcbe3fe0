"""How to run a command under each profiler."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from .._errors import Error

_SUFFIX = ".nsys-rep"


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


class Nsys:
    """Writes one report for all processes."""

    def __init__(self, program: str, flags: Sequence[str], force: bool = False) -> None:
        self.title = f"nsys ({program})"
        self._program, self._flags, self._force = program, flags, force
        # Replayed kernels find their layers through the graph's capture, which comes before any
        # window. So the recording begins there, and the report cuts the window out.
        self.traces_graph_nodes = "--cuda-graph-trace=node" in "=".join(flags)
        if self._is_given("-o", "--output"):
            raise Error("name the report with --output, and not through --nsys")

    def path_for(self, stem: Path) -> Path:
        return stem if stem.suffix == _SUFFIX else stem.with_name(stem.name + _SUFFIX)

    def files_in(self, path: Path) -> list[Path]:
        return [path] if path.is_file() else []

    def launch(self, command: Sequence[str], path: Path, windowed: bool, scratch: Path) -> Launch:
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


class Recorder:
    """Writes a folder with a trace for each process."""

    title = "the built-in recorder, which sees CPU time only"
    traces_graph_nodes = False

    def path_for(self, stem: Path) -> Path:
        return stem

    def files_in(self, path: Path) -> list[Path]:
        return sorted(path.glob("torch_nvtx-*.json"))

    def launch(self, command: Sequence[str], path: Path, windowed: bool, scratch: Path) -> Launch:
        path.mkdir(exist_ok=True)
        environment = {
            "NVTX_INJECTION64_PATH": str(recorder_library()),
            "TORCH_NVTX_TRACE_DIR": os.fspath(path.absolute()),
        }
        if windowed:
            (scratch / "window").touch()
            environment["TORCH_NVTX_WINDOW_FILE"] = str(scratch / "window")
        return Launch(list(command), environment)


Backend = Nsys | Recorder
