"""Long and rough use, each kind in a process of its own under the recorder.

python tests/stress/soak.py [--quick]

The recorder writes only inside a capture window, so that the long runs fill no disk.
"""

import gc
import os
import re
import sys
import tempfile
import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import torch

import torch_nvtx
from support import processes, recording
from support.models import Layer, assert_identical, assert_probes_pair, gradients, inputs, stack
from torch_nvtx import _core
from torch_nvtx._steps import sampling

SCALE = 100 if "--quick" in sys.argv else 1


def allocated_mb():
    """Without mapped libraries, whose pages the kernel drops at will, hiding a leak."""
    status = Path("/proc/self/status").read_text()
    return sum(map(int, re.findall(r"(?:RssAnon|VmSwap):\s*(\d+) kB", status))) * 1024 / 1e6


def own_trace():
    trace = recording.from_recorder(Path(os.environ["TORCH_NVTX_TRACE_DIR"]))
    assert trace.unclosed() == []
    return trace


def growth(count, action):
    """Memory in MB at the start, after 75% of the repeats, and at the end."""
    sizes = []
    for index in range(count):
        if index in (0, count * 3 // 4):
            sizes.append(round(allocated_mb()))
        action(index)
    sizes.append(round(allocated_mb()))
    assert sizes[2] - sizes[1] <= 8, sizes
    return f"{sizes[0]} MB at first, {sizes[1]} MB at 75%, {sizes[2]} MB at the end"


def a_million_steps():
    """The call table reaches its bound before 75% of them."""
    model = torch_nvtx.NvtxModule(torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(3))))
    x = inputs(grad=True)
    model(x).sum().backward()
    with torch_nvtx.range("old"):
        old = x.exp().sum()
    text = growth(1_000_000 // SCALE, lambda _: model(x).sum().backward())
    with tempfile.TemporaryFile() as said, torch_nvtx.capture():
        standard_error = os.dup(2)
        os.dup2(said.fileno(), 2)
        old.backward()
        model(x).sum().backward()
        os.dup2(standard_error, 2)
        said.seek(0)
        is_forgotten = SCALE == 1
        assert said.read().count(b"gradient ranges are missing") == is_forgotten
    assert len(own_trace().ranges("Gradient")) == 5 - is_forgotten
    return text


def deep_calls_with_messages_of_their_own():
    """Each node keeps twenty calls alive, and each of those a label."""

    def descend(index, depth):
        with torch_nvtx.range(f"batch {index}", color="red"):
            return descend(index, depth - 1) if depth else x.exp()

    x, before = inputs(grad=True), allocated_mb()
    text = growth(50_000 // SCALE**2, lambda index: descend(index, 20))
    assert allocated_mb() - before < 200
    return text


def a_frozen_backbone():
    backbone = torch_nvtx.NvtxModule(torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(500))))
    head, x = torch_nvtx.NvtxModule(torch.nn.Linear(4, 4)), inputs()
    head(backbone(x)).sum().backward()
    before = allocated_mb()
    for _ in range(max(20_000 // SCALE, 500)):
        head(backbone(x)).sum().backward()
    grown = allocated_mb() - before
    assert grown < 5, grown
    return f"{grown:.1f} MB more"


def a_million_messages():
    def block(index):
        with torch_nvtx.range(f"batch {index}"):
            torch_nvtx.range_push(f"part {index}")
            torch_nvtx.range_pop()

    return growth(1_000_000 // SCALE, block)


def a_thousand_threads():
    model, outputs = torch_nvtx.NvtxModule(Layer()), []
    with torch_nvtx.capture():
        for _ in range(1000 // SCALE):
            thread = threading.Thread(target=lambda: outputs.append(model(inputs()).sum()))
            thread.start()
            thread.join()
        sum(outputs).backward()
    trace = own_trace()
    assert len({event.payload for event in trace.ranges("Gradient")}) == len(outputs)
    assert_probes_pair(trace)


def eight_threads_while_instrumentation_comes_and_goes():
    sys.setswitchinterval(1e-5)
    models, x, is_done = [stack() for _ in range(8)], inputs(), threading.Event()

    def step(model):
        model.zero_grad()
        model(x).sum().backward()
        return gradients(model)

    def train(model, expected):
        for _ in range(max(2000 // SCALE, 100)):
            assert_identical(step(model), expected)

    def meddle():
        while not is_done.is_set():
            with torch_nvtx.emit_nvtx(ops=False), torch_nvtx.instrument(models[0]):
                time.sleep(0.002)
            with torch_nvtx.instrument(torch.nn.ModuleList(models), record_shapes=True):
                time.sleep(0.002)

    expected = [step(model) for model in models]
    with torch_nvtx.capture(), ThreadPoolExecutor(9) as pool:
        meddler = pool.submit(meddle)
        try:
            list(pool.map(train, models, expected))
        finally:
            is_done.set()
        meddler.result()
    trace = own_trace()
    threads = {event.thread for event in trace.ranges("Gradient")}
    assert threads
    for thread in threads:
        events = [event for event in trace.events if event.thread == thread]
        # The check takes quadratic time, so it goes a step at a time.
        starts = [at for at, e in enumerate(events) if e.domain == "probe backward"][1::2]
        for start, end in zip([-1, *starts], starts, strict=False):
            assert_probes_pair(recording.Trace(events[start + 1 : end + 1]))


def fork_in_mid_step():
    model, is_done = torch_nvtx.NvtxModule(stack()), threading.Event()

    def hold_our_locks():
        while not is_done.is_set():
            with torch_nvtx.range("busy", domain="other"):
                pass

    warnings.simplefilter("ignore", DeprecationWarning)
    threading.Thread(target=hold_our_locks, daemon=True).start()
    for _ in range(200 // SCALE):
        with torch_nvtx.range("step"):
            loss = model(inputs()).sum()
            if (child := os.fork()) == 0:
                with torch_nvtx.capture():
                    loss.backward()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    is_done.set()
    trace = recording.from_recorder(Path(os.environ["TORCH_NVTX_TRACE_DIR"]))
    assert len(trace.ranges("Gradient", "Sequential.0")) == 200 // SCALE


def exit_with_ranges_open():
    global kept
    warnings.simplefilter("ignore", RuntimeWarning)
    torch_nvtx.emit_nvtx().__enter__()
    torch_nvtx.range("entered").__enter__()
    torch_nvtx.range_push("pushed")
    torch_nvtx.range_start("started")
    loop, model = iter(torch_nvtx.steps(range(3))), stack()
    kept = next(loop), loop, torch_nvtx.start(model(inputs()), "marker")

    def linger():
        with torch_nvtx.range("daemon"):
            time.sleep(600)

    threading.Thread(target=linger, daemon=True).start()


def the_sampler_through_forks_threads_and_an_exit():
    global kept
    warnings.simplefilter("ignore", DeprecationWarning)
    model, is_done = stack(), threading.Event()

    def start_sampler():
        assert _core.start_sampler(sampling.folders(), 0)
        _core.record_samples(True)

    def work():
        with torch_nvtx.range("work"):
            model(inputs()).sum().backward()
            time.sleep(0.002)

    def churn():
        while not is_done.is_set():
            (thread := threading.Thread(target=work)).start()
            thread.join()

    gc.callbacks.append(_core.on_collection)
    start_sampler()
    (churner := threading.Thread(target=churn)).start()
    with torch_nvtx.capture():
        for _ in range(max(400 // SCALE, 10)):
            with torch_nvtx.range("parent"):
                time.sleep(0.003)
                if (child := os.fork()) == 0:
                    start_sampler()
                    time.sleep(0.003)
                    os._exit(_core.stop_sampler())
            assert os.waitpid(child, 0)[1] == 0
        is_done.set()
        churner.join()
        _core.record_samples(False)
    trace = recording.from_recorder(Path(os.environ["TORCH_NVTX_TRACE_DIR"]))
    assert any("soak.py:" in event.name and "|work|" in event.name for event in trace.events)
    # It runs on while the interpreter frees the frames that it reads.
    _core.record_samples(True)
    kept = torch_nvtx.range("open").__enter__()


def nothing_is_kept_alive():
    class Witness:
        pass

    gc.disable()
    with torch_nvtx.emit_nvtx(record_shapes=True), torch_nvtx.range("block"):
        model, x, witness = torch_nvtx.NvtxModule(stack()), inputs(grad=True), Witness()
        y = torch_nvtx.end(*torch_nvtx.start(torch_nvtx.trace("traced")(model)(x), "pair"))
        y.grad_fn.metadata["witness"] = witness
        y.sum().backward(retain_graph=True)
        references = [weakref.ref(value) for value in (model, model[0].weight, x, y, witness)]
        del model, x, y, witness
        assert [reference() for reference in references] == [None] * 5


TRIALS = [
    a_million_steps,
    deep_calls_with_messages_of_their_own,
    a_frozen_backbone,
    a_million_messages,
    a_thousand_threads,
    eight_threads_while_instrumentation_comes_and_goes,
    fork_in_mid_step,
    exit_with_ranges_open,
    the_sampler_through_forks_threads_and_an_exit,
    nothing_is_kept_alive,
]

if __name__ == "__main__":
    chosen = [trial for trial in TRIALS if trial.__name__ in sys.argv]
    for trial in chosen:
        print(trial() or "")
    for trial in [] if chosen else TRIALS:
        with tempfile.TemporaryDirectory() as folder:
            recorder = processes.Profiler(None, Path(folder))
            recorder.run(
                Path(__file__).absolute(),
                trial.__name__,
                *sys.argv[1:],
                windowed=True,
                timeout=1800,
            )
        print("ok", trial.__name__.replace("_", " "), recorder.done.stdout.strip(), flush=True)
