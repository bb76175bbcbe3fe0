"""Times `torch-nvtx report` on a generated trace for each of 128 and of 1,024 ranks.

python benchmarks/many_ranks.py
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.torch_traces import TorchTrace

STEPS, LAYERS = 5, 40


def write_ranks(folder: Path, count: int) -> None:
    trace = TorchTrace()
    for step in range(STEPS):
        with trace.step(step):
            for index in range(LAYERS):
                with trace.module(f"Linear_{index}"):
                    trace.operator(step * LAYERS + index, 5)
            for index in reversed(range(LAYERS)):
                with trace.node(step * LAYERS + index):
                    trace.kernel(10, f"gemm_{index % 8}")
                    trace.kernel(3, "ncclDevKernel_AllReduce")
    events = json.dumps(trace.events)
    for rank in range(count):
        about = json.dumps({"rank": rank, "world_size": count})
        text = f'{{"distributedInfo": {about}, "traceEvents": {events}}}'
        (folder / f"rank{rank}.json.gz").write_bytes(gzip.compress(text.encode(), 1))


def measure(folder: Path) -> tuple[float, float, float]:
    """Seconds, seconds of CPU, and the peak of memory in MB, each of all its processes."""
    began, before, peak = time.perf_counter(), sum(os.times()[2:4]), 0
    command = sys.executable, "-m", "torch_nvtx", "report", folder, "-o", folder / "table.txt"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            with suppress(psutil.Error):
                every = [main := psutil.Process(job.pid), *main.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in every))
            time.sleep(0.05)
    if job.returncode != 0:
        sys.exit("the report failed")
    return time.perf_counter() - began, sum(os.times()[2:4]) - before, peak / 2**20


def main() -> int:
    found = []
    for count in (128, 1024):
        with tempfile.TemporaryDirectory() as name:
            write_ranks(Path(name), count)
            seconds, cpu, memory = measure(Path(name))
        print(f"{count:>5,} ranks: {seconds:5.1f} s, {cpu:5.1f} s of CPU, {memory:4.0f} MB")
        found.append(cpu)
    print(f"Eight times the ranks take {found[1] / found[0]:.1f} times the CPU")
    return 0 if found[1] <= 10 * found[0] and memory < 500 else 1


if __name__ == "__main__":
    sys.exit(main())
