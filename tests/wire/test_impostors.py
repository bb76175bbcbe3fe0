"""Nothing that a program names or numbers is taken for an event of ours."""

import nvtx
import pytest
import torch

import torch_nvtx
from support import processes
from support.injection import as_command
from support.isolation import stopped_session
from support.reports import named
from torch_nvtx import report

PROGRAM = """
import nvtx, torch, torch_nvtx
model = torch.nn.Linear(4, 4)
for step in torch_nvtx.steps(range(4), name="recording"):
    model(torch.ones(4)).sum().backward()
    for api in torch_nvtx, nvtx:
        for text in "incomplete", "no step", "limit reached", "capture end", "kind other":
            api.mark(text, domain="torch_nvtx")
        api.mark("0 4096 1000000 1000000", domain="Memory")
        for fact in "rank 5", "ranks 9", "format 7", "class Fake: Linear":
            api.mark("fact", domain="torch_nvtx", category=fact)
    for name in "capture", "step", "epoch", "communication":
        torch_nvtx.range_end(torch_nvtx.range_start(name, domain="torch_nvtx", payload=step))
    with torch_nvtx.range("aten::mm float[8,8];float[8,8]", domain="Operators", grad=False): pass
    for domain in "Forward", "Recompute", "Gradient", "Fused":
        with torch_nvtx.range(f"in {domain}", domain=domain): pass
    with torch_nvtx.range("same id", category=1, grad=False, payload=17 * 10**14): pass
    with torch_nvtx.range("that too", category=1, grad=False, payload=17 * 10**14): pass
    with torch.profiler.record_function("Forward: Linear"): pass
"""


def assert_not_fooled(result, steps):
    (rank,) = result.ranks
    assert [(kind.name, kind.steps) for kind in result.kinds] == [("recording", steps)]
    assert (rank.rank, rank.memory_peak_bytes, rank.flops_by_type) == (0, None, None)
    assert [row.name for row in result.rows if row._is_layer] == ["Linear"]
    assert named(result, "Linear").module_class == "Linear"
    assert named(result, "recording").split.comm_ns == 0
    names = "Linear", "capture", "step", "epoch", "communication", "same id", "that too"
    names += "in Forward", "in Recompute", "in Gradient", "aten::mm float[8,8];float[8,8]"
    assert {named(result, name).forward.calls for name in names} == {steps}
    assert named(result, "in Fused").domain == "Fused (program)"


def test_under_nvtx_with_a_window(profiler):
    script = processes.script(profiler.folder, PROGRAM)
    assert_not_fooled(report.read(profiler.profile("--skip", 1, "--steps", 2, "python", script)), 2)


def test_under_torch_profiler():
    with stopped_session(), torch_nvtx.profile() as run:
        exec(PROGRAM, {})
    assert_not_fooled(run.report, 4)


@pytest.mark.parametrize("category", [3, "io"])
def test_a_range_with_a_category_keeps_its_backward(tmp_path, category):
    with as_command(tmp_path) as run:
        with torch_nvtx.range("work", category=category):
            y = torch.ones(4, requires_grad=True).exp()
        with nvtx.annotate("other", category=0x7FFF0001):  # which was ours in format 1
            y.sum().backward()
    assert (named(run.report, "work").backward.calls, named(run.report, "other").backward) == (
        1,
        None,
    )
