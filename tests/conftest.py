"""The test process itself runs under the built-in recorder, so tests read back real ranges."""

import os
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from support import UNPROFILED, processes, recording
from torch_nvtx._toolchain.nsys import find_nsys
from torch_nvtx.record._backends import recorder_library

TRACES = Path(tempfile.mkdtemp(prefix="torch_nvtx-tests-"))
if not UNPROFILED:
    os.environ["NVTX_INJECTION64_PATH"] = str(recorder_library())
    os.environ["TORCH_NVTX_TRACE_DIR"] = str(TRACES)


def pytest_unconfigure():
    shutil.rmtree(TRACES, ignore_errors=True)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail where a test would be skipped")


def pytest_collection_modifyitems(items):
    for item in items:
        used = {*item.fixturenames, *item.function.__code__.co_names}
        if used & {"nsys", "profiler", "recorder", "browser", "processes"}:
            item.add_marker("spawns")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture
def record():
    """`with record() as trace:` fills `trace`, and fails if a range is still open at the end."""
    return nullcontext if UNPROFILED else lambda: recording.live(TRACES)


@pytest.fixture
def nsys():
    return find_nsys() or pytest.skip("nsys is not installed")


@pytest.fixture(params=["recorder", "nsys"])
def profiler(request, tmp_path):
    """Runs a script in a process of its own, once under each profiler."""
    program = request.getfixturevalue("nsys") if request.param == "nsys" else None
    return processes.Profiler(program, tmp_path)


@pytest.fixture
def recorder(tmp_path):
    return processes.Profiler(None, tmp_path)


@pytest.fixture(autouse=True)
def _no_progress_line(monkeypatch):
    """Or what a command prints would depend on how fast the machine is."""
    monkeypatch.setattr("torch_nvtx.cli._progress._QUIET_SECONDS", 3600)
