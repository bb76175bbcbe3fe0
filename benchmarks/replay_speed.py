"""What replays add to a report, and how they grow with the events and with the ranks.

python benchmarks/replay_speed.py
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.stream_programs import Machine

LAYERS = 40


def write(folder: Path, ranks: int, steps: int) -> None:
    """A job with so many faults that its report needs several replays."""
    machine, generator = Machine(), random.Random(0)
    for step in range(steps):
        with machine.step(step):
            with machine.span("user_annotation", "data loading"):
                machine.cpu(2000)
            for index in range(LAYERS):
                with machine.module(f"Linear_{index}"):
                    machine.launch(100, name="sgemm"), machine.sync_stream(), machine.cpu(50)
                    if index % 10 == 0:
                        machine.launch(generator.randrange(200, 400), name="ncclKernel_AllReduce")
    events = json.dumps(machine.events)
    for rank in range(ranks):
        about = json.dumps({"rank": rank, "world_size": ranks})
        text = f'{{"distributedInfo": {about}, "traceEvents": {events}}}'
        (folder / f"rank{rank}.json").write_text(text)


def peak_memory() -> float:
    """In MB. That of getrusage would include the parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def read_here(folder: str) -> None:
    """Prints the CPU time of the whole report and of its replays, its findings, and the memory.

    The graphs are built on a thread beside the sums. Here each is waited for, so that it is timed.
    """
    from concurrent.futures import ThreadPoolExecutor

    from torch_nvtx import report
    from torch_nvtx.report._analysis.replay import Replay
    from torch_nvtx.report._summary import rank

    spent = [0.0]

    def timed(function: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            began, result = time.process_time(), function(*arguments, **options)
            if function is build:
                result.graph()
            spent[0] += time.process_time() - began
            return result

        return call

    build = vars(rank)["Dependencies"]
    vars(rank)["Dependencies"] = timed(build)
    for name in ("__init__", "outcome"):
        setattr(Replay, name, timed(getattr(Replay, name)))
    began, before = time.process_time(), peak_memory()
    with ThreadPoolExecutor(1) as one:
        findings = report.read(folder, executor=one).findings
    memory = peak_memory() - before
    predicted = sum(each.step_after_ns is not None for each in findings)
    print(time.process_time() - began, spent[0], predicted, memory)


def measure(ranks: int, steps: int) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as name:
        write(Path(name), ranks, steps)
        runs = (subprocess.check_output([sys.executable, __file__, name]) for _ in range(3))
        whole, replays, predicted, memory = min([*map(float, run.split())] for run in runs)
    if predicted < 3:
        sys.exit("the report lacks predictions")
    ratio = whole / (whole - replays)
    print(
        f"{ranks:>4} ranks, {steps:>5,} steps: {whole:5.2f} s of CPU, {ratio:.2f} times that "
        f"without graphs and replays, {memory:4.0f} MB more"
    )
    return whole, memory, ratio


def main() -> int:
    holds = True
    for what, *sizes in (("events", (1, 400), (1, 4000)), ("ranks", (32, 10), (320, 10))):
        small, large = (measure(*size) for size in sizes)
        slower, larger = large[0] / small[0], large[1] / small[1]
        print(f"Ten times the {what} take {slower:.1f} times the CPU, {larger:.1f} the memory")
        holds &= max(slower, larger) <= 12 and max(small[2], large[2]) <= 1.5
    return 0 if holds else 1


if __name__ == "__main__":
    if sys.argv[1:]:
        read_here(sys.argv[1])
    else:
        sys.exit(main())
