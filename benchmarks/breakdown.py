"""Where the added time goes under nsys, by library. It needs Linux's perf.

python benchmarks/breakdown.py

The variants take turns on one thread, which is renamed for each, so that perf keeps their samples
apart and the machine's drift falls on all alike.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from harness import pytorchs_emit_nvtx, run_script, unobserved
from models import dispatch_bound

import torch_nvtx

# By the start of a library's file name. The rest is mostly malloc, locks and demangling.
OWNERS = {
    "torch_nvtx": ("_core.", "_autograd."),
    "nsys": ("libToolsInjection",),
    "kernel": ("[kernel",),
    "torch": ("libtorch", "libc10"),
    "Python": ("libpython", "python"),
    "libc, libstdc++": ("",),
}


@contextmanager
def sampled() -> Iterator[defaultdict[str, Counter[str]]]:
    """Afterwards, the result holds the samples by the thread's name and their owner."""
    samples: defaultdict[str, Counter[str]] = defaultdict(Counter)
    without_nsys = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    with tempfile.TemporaryDirectory() as folder:
        record = ["perf", "record", "-q", "-F", "5000", "-o", "perf.data", "-t", str(os.getpid())]
        with subprocess.Popen(record, cwd=folder, env=without_nsys) as perf:
            time.sleep(1)
            yield samples
            perf.send_signal(signal.SIGINT)
        script = ["perf", "script", "-i", "perf.data", "-F", "comm,ip,dso"]
        lines = subprocess.check_output(script, cwd=folder, env=without_nsys, text=True)
    for line in lines.splitlines():
        name, _, library = line.split(maxsplit=2)
        file = Path(library.strip("()")).name
        samples[name][next(key for key, starts in OWNERS.items() if file.startswith(starts))] += 1


def measure() -> None:
    torch.set_num_threads(1)
    model, loss = dispatch_bound()
    scopes = {
        "plain": unobserved,
        "instrument": partial(torch_nvtx.instrument, model),
        "emit_nvtx": partial(torch_nvtx.emit_nvtx, modules=False),
    }
    if torch.version.cuda is not None:
        scopes["PyTorch's"] = pytorchs_emit_nvtx
    rename = Path("/proc/thread-self/comm").write_text
    with sampled() as samples:
        for name, scope in [*scopes.items()] * 100:
            with scope():
                loss(model).backward()
                rename(name)
                for _ in range(4):
                    loss(model).backward()
                rename("between")
    plain = samples["plain"]
    print(f"  {'Added to a step':16}", *(f"{owner:>16}" for owner in (*OWNERS, "all")))
    for name in [*scopes][1:]:
        shares = [(samples[name][owner] - plain[owner]) / plain.total() for owner in OWNERS]
        print(f"  {name:16}", *(f"{share:16.1%}" for share in (*shares, sum(shares))))


if __name__ == "__main__":
    if shutil.which("perf") is None:
        sys.exit("This benchmark needs perf: apt install linux-perf, or dnf install perf.")
    run_script(measure, also_unprofiled=False)
