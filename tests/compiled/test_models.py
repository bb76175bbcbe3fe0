"""Whole models under Inductor, each in a process of its own."""

import math
import re
from collections import Counter

import pytest
import torch

from support import ROOT, processes
from support.models import assert_identical
from support.recording import Trace
from support.reports import named
from torch_nvtx import report

SCRIPT = ROOT / "tests/scripts/compile_model.py"
HEAVY = re.compile(r"aten::(addmm|mm|bmm|convolution|convolution_backward|_scaled_dot\w+),")


def heavy_work(trace, section):
    """For each matmul and convolution: the ranges around it, and the sizes of its operands."""
    span = trace.one("sections", section)
    part = Trace(e for e in trace.events if span.start < e.start < span.end)
    part.events = [e for e in part.events if e.domain or HEAVY.match(e.name)]
    found = Counter()
    for event in part.ranges(""):
        sizes = eval(re.search(r"sizes = (.*), input_op", event.name)[1])
        counts = [math.prod(size) for size in sizes if len(size) > 1][:2]
        path = [(outer.domain, outer.name) for outer in part.around(event, "Forward", "Gradient")]
        if not part.around(event, ""):
            found[(*path, *sorted(counts))] += 1
    return found, part


def without_ranges(code):
    lines = (line for line in code.splitlines() if "torch_nvtx_" not in line)
    return [line for line in lines if not line.startswith("# AOT ID")]


@pytest.mark.parametrize("model", ["gpt", "resnet"])
def test_the_same_kernels_each_in_its_own_layer(nsys, tmp_path, model):
    """The runs share Inductor's caches: plain first, then profiled, then plain again."""
    processes.python(SCRIPT, model, tmp_path / "plain.pt")
    trace = processes.Profiler(nsys, tmp_path).run(SCRIPT, model, tmp_path / "annotated.pt")
    plain, annotated = (torch.load(tmp_path / f"{name}.pt") for name in ("plain", "annotated"))
    assert_identical(annotated["gradients"], plain["gradients"])
    assert ["torch_nvtx" in code for code in plain["code"] + annotated["code"]] == [
        False,
        False,
        True,
        True,
    ]
    assert [*map(without_ranges, annotated["code"])] == [*map(without_ranges, plain["code"])]

    (eager, eager_part), (compiled, part) = (
        heavy_work(trace, "eager"),
        heavy_work(trace, "compiled"),
    )
    assert compiled == eager
    assert sum(eager.values()) >= 15
    assert set(part.names("Forward")) == set(eager_part.names("Forward"))
    calls = {(event.name, event.payload) for event in part.ranges("Forward")}
    assert {(event.name, event.payload) for event in part.ranges("Gradient")} <= calls
    assert part.ranges("Fused")

    if model == "gpt":
        processes.python(SCRIPT, model, tmp_path / "again.pt")
        assert not any("torch_nvtx" in code for code in torch.load(tmp_path / "again.pt")["code"])


def test_profile_keeps_compilation_out_of_the_window(recorder):
    path = recorder.profile("--steps", 3, "--", "python", ROOT / "examples/compiled.py")
    result = report.read(path, whole=True)
    layer = named(result, "GPT.blocks.1.mlp.2")
    assert (result.steps, layer.forward.calls, layer.backward.calls) == (3, 3, 3)
    assert "fused: " in recorder.done.stdout
    assert b'"compiled"' not in next(path.iterdir()).read_bytes()


def test_a_step_that_compiles_again_does_not_count(recorder):
    script = """
        import torch
        model = torch.compile(torch.nn.Linear(2, 2), backend="eager", dynamic=False)
        with torch.no_grad():
            for size in (2, 2, 3, 3, 3, 3):
                model(torch.ones(size, 2))
    """
    path = recorder.profile("--steps", 3, "--", "python", processes.script(recorder.folder, script))
    assert (report.read(path).steps, report.read(path, whole=True).steps) == (3, 4)
    assert "1 step that compiled" in recorder.done.stdout


def test_graphs_from_before_the_import_are_pointed_out_once(recorder):
    recorder.run_text(
        """
        import torch
        model = torch.compile(torch.nn.Linear(2, 2), backend="eager")
        model(torch.ones(2))
        import torch_nvtx
        torch_nvtx.NvtxModule(torch_nvtx.NvtxModule(model))(torch.ones(2))
        """
    )
    assert recorder.done.stderr.count("compiled before torch_nvtx was attached") == 1
