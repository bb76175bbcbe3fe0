"""CUDA graphs, on rows laid out as NVIDIA documents them."""

import pytest

from support.exports import AUTOGRAD, CATEGORY
from support.reports import named, noted, times
from torch_nvtx.record._nsys import Nsys
from torch_nvtx.record._plan import Plan


def capture(process):
    with process.layer("model") as model:
        with process.layer("a") as first:
            forward = [process.capture(1), process.capture(2)]
        with process.range("a + b", "Fused", CATEGORY["fused"]):
            forward.append(process.capture(4))
    with process.on(AUTOGRAD), process.gradient("model", model), process.gradient("a grad", first):
        backward = [process.capture(8)]
    process.open_window()
    return forward, backward


@pytest.mark.parametrize("replayed_by", ["the script", "torch.compile"])
def test_replayed_kernels_go_to_the_layers_of_their_capture(export, read, replayed_by):
    process = export.process()
    forward, backward = capture(process)
    for index in range(2):
        with process.loop("step", index):
            if replayed_by == "the script":
                process.replay(forward + backward)
                continue
            with process.layer("model") as model:
                process.replay(forward)
            with process.on(AUTOGRAD), process.gradient("model", model):
                process.replay(backward)
    result = read()
    expected = {"model": (14, None, 16), "a": (6, None, 16), "a + b": (8, None, None)}
    assert times(result) == {"step": (30, None, None), **expected}
    assert times(result, "calls")["a"] == (2, None, 2)
    assert named(result, "a").parent == named(result, "model").id


def test_a_capture_that_was_not_recorded_is_pointed_out(export, read):
    process = export.process()
    with process.range("replay"):
        process.replay([(77, 5)])
    assert (times(read()), noted(read(), "--capture-range")) == ({"replay": (5, None, None)}, True)


def test_a_whole_replay_names_the_flag_that_gives_more(export, read):
    process = export.process()
    with process.range("replay"):
        process.launch(5, kind="GRAPH_TRACE")
    assert (times(read())["replay"][0], noted(read(), "--cuda-graph-trace=node")) == (5, True)


@pytest.mark.parametrize("flags", [["--cuda-graph-trace=node"], ["--cuda-graph-trace", "node"], []])
def test_node_tracing_records_from_the_graphs_capture(nsys, tmp_path, flags):
    plan = Plan(None, count=1)
    command = Nsys(nsys, flags).launch(["python"], tmp_path / "out", plan, tmp_path).command
    assert f"--nvtx-capture={'recording' if flags else 'capture'}@torch_nvtx" in command
