"""Times `torch-nvtx report` beside `nsys stats` on generated exports. It needs nsys.

python benchmarks/report_speed.py [RANGES]
"""

import itertools
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from torch_nvtx._toolchain.nsys import HOW_TO_INSTALL_NSYS, find_nsys, run_nsys

BLOCKS, LEAVES = 24, ("norm", "qkv", "proj", "up", "down")
FORWARD, BACKWARD = 0x7FFF0001, 0x7FFF0002  # of format 1, which takes the most work to read
PROCESS = 1 << 48 | 100 << 24
MAIN, AUTOGRAD = PROCESS | 100, PROCESS | 101
DOMAINS = {"Forward": 1, "Gradient": 2, "torch_nvtx": 3}


class Generator:
    """A transformer's training steps, with one kernel in each innermost range."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database, self.now, self.ranges = database, 0, 0
        self.ids = itertools.count(1)
        self.strings: dict[str, int] = {}
        self.statements: dict[tuple[str, ...], str] = {}

    def insert(self, table: str, **values: object) -> None:
        key = (table, *values)
        if key not in self.statements:
            columns = self.database.execute(f"PRAGMA table_info({table})")
            required = [column[1] for column in columns if column[3] and column[1] not in values]
            names, slots = [*values, *required], ["?"] * len(values) + ["0"] * len(required)
            self.statements[key] = (
                f"INSERT INTO {table} ({','.join(names)}) VALUES ({','.join(slots)})"
            )
        self.database.execute(self.statements[key], [*values.values()])

    def string(self, text: str) -> int:
        if text not in self.strings:
            self.strings[text] = 1_000_000 + len(self.strings)
            self.insert("StringIds", id=self.strings[text], value=text)
        return self.strings[text]

    @contextmanager
    def range(self, domain: str, name: str, id_: int) -> Iterator[None]:
        start = self.now = self.now + 500
        yield
        self.now, self.ranges = self.now + 500, self.ranges + 1
        self.insert(
            "NVTX_EVENTS",
            eventType=59,
            start=start,
            end=self.now,
            textId=self.string(name),
            globalTid=AUTOGRAD if domain == "Gradient" else MAIN,
            domainId=DOMAINS[domain],
            category={"Forward": FORWARD, "Gradient": BACKWARD}.get(domain),
            uint64Value=id_,
        )

    def launch(self, thread: int, kernel: str) -> None:
        link, at, name = next(self.ids), self.now + 100, self.string(kernel)
        call = {"start": at, "end": at + 3000, "nameId": self.string("cudaLaunchKernel")}
        self.insert("CUPTI_ACTIVITY_KIND_RUNTIME", **call, globalTid=thread, correlationId=link)
        work = {"start": at + 4000, "end": at + 8000, "shortName": name, "demangledName": name}
        self.insert("CUPTI_ACTIVITY_KIND_KERNEL", **work, globalPid=PROCESS, correlationId=link)
        self.now += 4000

    def step(self, index: int) -> None:
        first = index * 1000
        with self.range("torch_nvtx", "step", index):
            for domain, thread in (("Forward", MAIN), ("Gradient", AUTOGRAD)):
                ids = itertools.count(first + 1)
                with self.range(domain, "model", next(ids)):
                    for block in range(BLOCKS):
                        with self.range(domain, f"model.{block}", next(ids)):
                            for leaf in LEAVES:
                                with self.range(domain, f"model.{block}.{leaf}", next(ids)):
                                    self.launch(thread, f"{leaf}_{domain}_kernel")


def generate(template: Path, path: Path, ranges: int) -> int:
    with closing(sqlite3.connect(shutil.copy(template, path))) as database, database:
        generator = Generator(database)
        for name, number in DOMAINS.items():
            generator.insert(
                "NVTX_EVENTS", eventType=75, globalTid=MAIN, domainId=number, text=name
            )
        generator.insert(
            "ThreadNames", globalTid=AUTOGRAD, nameId=generator.string("pt_autograd_0")
        )
        steps = 0
        while generator.ranges < ranges:
            generator.step(steps)
            steps += 1
        database.execute("UPDATE ANALYSIS_DETAILS SET duration = ?", [generator.now + 10_000])
    return steps


def measure(*command: object) -> tuple[float, float, bytes]:
    """Seconds, peak memory in MB, and the output."""
    began = time.perf_counter()
    with subprocess.Popen(
        [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024, output


def main(ranges: int = 500_000) -> int:
    nsys = find_nsys() or sys.exit(HOW_TO_INSTALL_NSYS)
    with tempfile.TemporaryDirectory() as name:
        # A real export gives every table its real columns.
        empty, template = Path(name, "empty.nsys-rep"), Path(name, "template.sqlite")
        run_nsys(nsys, "profile", "-t", "nvtx", "-s", "none", "-o", str(empty), "true")
        run_nsys(nsys, "export", "-t", "sqlite", "--lazy=false", "-o", str(template), str(empty))
        small, large = (Path(name, f"{size}.sqlite") for size in (ranges // 10, ranges))
        steps = {path: generate(template, path, int(path.stem)) for path in (small, large)}
        ours = sys.executable, "-m", "torch_nvtx", "report", "--format", "json"
        stats = nsys, "stats", "-r", "nvtx_gpu_proj_sum", large
        # In turns, since the machine's speed drifts. Each command's best run counts.
        commands = (*ours, small), (*ours, large), stats
        rounds = [[measure(*command) for command in commands] for _ in range(4)]
    *best, (theirs, their_memory, output) = map(min, zip(*rounds, strict=True))
    if b"model.0.qkv" not in output:  # it exits with 0 after an error
        sys.exit(f"nsys stats failed: {output.decode()[-500:]}")
    for path, (time_, memory, output) in zip(steps, best, strict=True):
        report = json.loads(output)
        if (report["steps"], report["gpu_unattributed_ns"]) != (steps[path], 0):
            sys.exit("the report is wrong")
        print(f"torch-nvtx report, {int(path.stem):>9,} ranges: {time_:6.2f} s, {memory:5.0f} MB")
    print(f"nsys stats,        {ranges:>9,} ranges: {theirs:6.2f} s, {their_memory:5.0f} MB")
    speed_up, growth = theirs / best[1][0], best[1][0] / best[0][0]
    print(
        f"{speed_up:.1f}x faster than nsys stats; ten times the events take {growth:.1f}x the time"
    )
    return 0 if speed_up >= 10 and growth <= 12 and memory <= 1024 else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
