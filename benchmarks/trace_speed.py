"""Times the report on JSON traces: beside HolisticTraceAnalysis, and beside the first release.
Measures its memory on a large one.

python benchmarks/trace_speed.py [torch|memory|recorder]
It needs the `bench` extra and git's history.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from report_speed import measure

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from support.torch_traces import TorchTrace  # noqa: E402

FIRST_RELEASE = "3c8564a"
REPORT = sys.executable, "-m", "torch_nvtx", "report"
BREAKDOWN = """
import sys
from hta.trace_analysis import TraceAnalysis
print(TraceAnalysis(trace_dir=sys.argv[1]).get_gpu_kernel_breakdown(visualize=False))
"""
EVENTS = """
import sys
from torch_nvtx import report
print(report.events(sys.argv[1], ops=True))
"""


def write_torch_trace(path: Path, steps: int = 80) -> None:
    """About 50 MB for 80 steps, with events as long as real ones."""
    trace, layers = TorchTrace(), 200
    kernel = "void at::native::vectorized_elementwise_kernel<4, at::native::Functor<float>>" * 3
    for step in range(steps):
        with trace.step(step):
            for index in range(layers):
                with trace.module(f"Linear_{index}"):
                    trace.operator(step * layers + index, 5)
            for index in reversed(range(layers)):
                with trace.node(step * layers + index):
                    trace.kernel(5, kernel), trace.kernel(5, kernel)
    for number, event in enumerate(trace.events):
        event["args"] |= {"External id": number, "Ev Idx": number}
        if event["cat"] == "kernel":
            event["args"] |= {"grid": [128, 1, 1], "block": [256, 1, 1], "registers per thread": 32}
        elif event["cat"] == "cuda_runtime":
            event["args"] = {key: event["args"][key] for key in ("External id", "correlation")}
    path.write_text(json.dumps(json.loads(trace.text(distributedInfo={"rank": 0})), indent=1))


def write_recorder_trace(path: Path, ranges: int = 5_000_000) -> None:
    place = '"pid":1,"tid":1,"ts":%d.250}'
    with path.open("w") as file:
        file.write('{"otherData":{"recorder":"torch_nvtx","format":1},"traceEvents":[\n')
        file.write('{"ph":"M","name":"process_name","pid":1,"args":{"name":"python"}}')
        for number in range(ranges):
            arguments = f'"category":2147418113,"category_name":"forward","payload":{number + 1}'
            begin = f'{{"cat":"Forward","name":"model.{number % 300}","args":{{{arguments}}},'
            file.write(f',\n{begin}"ph":"B",{place % (3 * number)}')
            file.write(f',\n{{"cat":"Forward","ph":"E",{place % (3 * number + 2)}')
        file.write("\n]}\n")


def compare(
    title: str, ours: tuple[object, ...], peer: str, theirs: tuple[object, ...], runs: int
) -> float:
    pairs = [(measure(*ours), measure(*theirs)) for _ in range(runs)]
    (time, memory, _), (their_time, their_memory, _) = map(min, zip(*pairs, strict=True))
    print(
        f"{title}: {time:.2f} s and {memory:.0f} MB. {peer}: {their_time:.2f} s and "
        f"{their_memory:.0f} MB. That is {their_time / time:.1f} times as fast.",
        flush=True,
    )
    return their_time / time


def main(which: list[str]) -> int:
    is_met = True
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "trace.json")
        if "torch" in which:
            # In another process, since a child starts with its parent's peak of memory.
            subprocess.run([sys.executable, __file__, "write", path, "80"], check=True)
            title = f"A torch.profiler trace of {path.stat().st_size / 1e6:.0f} MB"
            theirs = sys.executable, "-c", BREAKDOWN, name
            is_met &= compare(title, (*REPORT, path), "HolisticTraceAnalysis", theirs, 3) >= 15
        if "memory" in which:
            subprocess.run([sys.executable, __file__, "write", path, "800"], check=True)
            size = path.stat().st_size / 2**20
            for title, command in (
                ("The table", REPORT),
                ("Its events", (sys.executable, "-c", EVENTS)),
            ):
                time, memory, _ = measure(*command, path)
                print(f"{title}, from a trace of {size:.0f} MB: {time:.2f} s and {memory:.0f} MB")
                is_met &= memory < size
        if "recorder" in which:
            write_recorder_trace(path)
            archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=name, check=True)
            build = sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"
            subprocess.run(build, cwd=name, check=True, capture_output=True)
            theirs = "env", "-C", name, *REPORT, path
            compare("A trace of 5 million ranges", (*REPORT, path), FIRST_RELEASE, theirs, 1)
    return 0 if is_met else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write_torch_trace(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        sys.exit(main(sys.argv[1:] or ["torch", "memory", "recorder"]))
