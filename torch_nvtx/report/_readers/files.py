"""From files of any format to a report."""

import json
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..._errors import EmptyProfile, Error
from ..._toolchain import nsys
from .._analysis import assemble, kinds, rates
from .._match import BadProfile, Matcher
from .._model import Report
from .._text import without_folders
from . import gzipped, json_report, json_trace, nsys_export, recorder_trace, torch_trace
from .source import FileContents, OnProgress

_SQLITE = b"SQLite format 3\0"
_NSYS_REPORT = b"NVIDIA Tegra Profiler Report"
_ARCHIVES = (gzipped.MAGIC, b"\xfd7zXZ", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"BZh")


@contextmanager
def _blaming(name: object) -> Iterator[None]:
    try:
        yield
    except EmptyProfile as error:
        raise EmptyProfile(f"{name}: {error}") from error
    except (Error, BadProfile) as error:
        raise Error(f"{name}: {error}") from error
    except OSError as error:
        raise Error(f"{name}: {error.strerror or error}") from error


def traces_in(folder: Path) -> list[Path]:
    """Ours, or else those of the patterns that people name torch.profiler's traces by."""
    for patterns in (["torch_nvtx-*.json"], ["*.pt.trace.json*"], ["*.json", "*.json.gz"]):
        if found := sorted(path for pattern in patterns for path in folder.glob(pattern)):
            return found
    return []


def _files(path: Path, notes: list[str]) -> list[Path]:
    with _blaming(path):
        if not path.is_dir():
            return [path]
        traces = traces_in(path)
        if not traces:
            raise Error("this folder holds no trace named torch_nvtx-*.json, *.json or *.json.gz")
        # A process that is killed as it starts, or that finds the disk full, leaves an empty one.
        empty = [trace for trace in traces if trace.stat().st_size == 0]
        if len(empty) == len(traces):
            return traces
        notes += (
            f"Warning: {trace.name} is empty, so its process is missing here." for trace in empty
        )
        return [trace for trace in traces if trace not in empty]


def _unpacked(path: Path, folder: Path) -> Path:
    if path.exists() and not path.is_file():
        raise Error("it is not a regular file. Save it to one first.")
    with path.open("rb") as file:
        is_packed = file.read(len(gzipped.MAGIC)) == gzipped.MAGIC
    return gzipped.unpack(path, folder / "unpacked") if is_packed else path


def _format_of(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(1 << 16)
    if not head.strip():
        raise Error("the file is empty")
    if head.startswith(_SQLITE):
        return "sqlite"
    if head.startswith(_NSYS_REPORT):
        return "nsys-rep"
    if head.startswith(_ARCHIVES):
        raise Error("it is compressed. Unpack it first.")
    if path.suffix == ".qdstrm":
        raise Error("it is nsys's raw stream. Turn it into a .nsys-rep with QdstrmImporter.")
    text = head.decode(json.detect_encoding(head), errors="replace").lstrip()
    if not text.startswith("{"):
        raise Error("it is not a .nsys-rep, its SQLite export, a JSON trace or a JSON report")
    if b"\0" in head[:4] and '"traceEvents"' in text.partition('"rows"')[0]:
        raise Error("this trace was saved as UTF-16 or UTF-32. Save it as UTF-8.")
    if not json_trace.is_mine(path):
        return "report"
    return "recorder" if recorder_trace.is_mine(path) else "torch"


_READERS = {"recorder": recorder_trace.read, "torch": torch_trace.read, "sqlite": nsys_export.read}


def _load(path: Path, matcher: Matcher, progress: OnProgress) -> FileContents | Report:
    contents = FileContents(path.name, matcher, lambda done: progress(f"Reading {path.name}", done))
    with tempfile.TemporaryDirectory(prefix="torch_nvtx-") as folder:
        plain = _unpacked(path, Path(folder))
        if (format := _format_of(plain)) == "report":
            stored = kinds.completed(json_report.read(plain))
            return replace(stored, notes=[*map(without_folders, stored.notes)])
        if format == "nsys-rep":
            progress(f"Exporting {path.name} with nsys", 0)
            plain, format = nsys.export(plain, Path(folder)), "sqlite"
        _READERS[format](plain, contents)
    return contents


def read(
    *paths: str | os.PathLike[str],
    ops: bool = False,
    whole: bool = False,
    kind: str | None = None,
    progress: OnProgress | None = None,
    peak_tflops: float | None = None,
    peak_gbps: float | None = None,
) -> Report:
    """Read the profiles of one run. Raises Error, naming the file and the cause.

    Args:
        paths: .nsys-rep files, their SQLite exports, traces of the recorder or of
            torch.profiler, or folders of those. Or one JSON report. Any may be gzipped.
        ops: Make PyTorch's operator ranges rows too.
        whole: Keep incomplete steps, and what lies outside the capture window.
        kind: Keep only the steps of this kind, such as "train" or "decode".
        progress: Called now and then with what is being done and the fraction that is done.
        peak_tflops, peak_gbps: What the device can do at best, in place of our table's figures.
    """
    if not paths:
        raise TypeError("read() needs at least one path")
    if not all(peak is None or 0 < peak < math.inf for peak in (peak_tflops, peak_gbps)):
        raise ValueError("peak_tflops and peak_gbps must be above 0")
    progress = progress or (lambda what, done: None)
    notes: list[str] = []
    unique: dict[Path, Path] = {}
    for path in (file for given in paths for file in _files(Path(given), notes)):
        with _blaming(path):  # a missing file is named before the others are read
            path.stat()
            unique.setdefault(path.resolve(), path)
    matcher, files, report = Matcher(), [], None
    for path in unique.values():
        with _blaming(path):
            found = _load(path, matcher, progress)
            if isinstance(found, FileContents):
                files.append(found)
            elif len(unique) > 1:
                raise Error("a JSON report cannot be merged with other files")
            else:
                report = found
    with _blaming(", ".join(os.fspath(path) for path in paths)):
        report = report or assemble.build(matcher, files, ops, whole, progress)
        report.notes[:0] = notes
        if peak_tflops or peak_gbps:
            report.peak_tflops = peak_tflops or report.peak_tflops
            report.peak_gbps = peak_gbps or report.peak_gbps
            kinds.in_each(report, rates.fill_in)
        return report if kind is None else kinds.of_kind(report, kind)
