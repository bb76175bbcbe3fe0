"""What profilers themselves get wrong is read rightly, or pointed out."""

import json

import pytest

from support import stream_programs
from support.reports import named, noted, times
from support.torch_traces import trained
from torch_nvtx import report
from torch_nvtx.report._readers import json_trace


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (path := tmp_path / "trace.json").write_bytes(text.encode(errors="surrogateescape"))
        return report.read(path, **options)

    return read


def kernels_of(trace):
    return [event for event in trace.events if event["cat"] == "kernel"]


@pytest.mark.parametrize(
    "fault",
    [{"ts": 0, "dur": 0}, {"dur": -5}, {"dur": 3e6}, {"ts": 1e13}, {"dur": float("inf")}, None],
    ids=["no time", "negative", "outlasts the next", "years late", "infinite", "dropped"],
)
def test_a_step_that_lost_a_kernel_is_left_out(read, fault):
    trace = trained(steps=3)
    kernel = kernels_of(trace)[0]
    kernel.update(fault) if fault else trace.events.remove(kernel)
    result = read(trace.text())
    assert (result.ranks[0].step_numbers, noted(result, "1 step lost GPU work")) == ([1, 2], True)
    assert times(result) == times(read(trained(steps=2).text()))
    whole = read(trace.text(), whole=True)
    assert whole.steps == 3
    assert noted(whole, "impossible one for 1 kernel" if fault else "no GPU work for 1 launch.")


def test_if_every_step_lost_kernels_they_stay_with_a_warning(read):
    trace = trained()
    trace.events = [e for e in trace.events if e["cat"] != "kernel" or e["dur"] != 60]
    result = read(trace.text())
    assert (result.steps, noted(result, "no GPU work for 2 launches")) == (2, True)


def test_launches_into_a_graph_are_not_lost_and_cost_nothing(read):
    trace = trained()
    with trace.step(2):
        trace.operator(8, 5)
        trace.operator(9, 5)
        trace.add("cuda_runtime", "cudaStreamBeginCapture", trace.now, 0, {"correlation": 900})
        sizes = {"Input Dims": [[2, 2], [2, 2]], "Input type": ["float", "float"]}
        for number in range(10, 15):
            trace.operator(number, 5, **sizes)
            trace.events.remove(kernels_of(trace)[-1])
        trace.add("cuda_runtime", "cudaStreamEndCapture", trace.now, 0, {"correlation": 901})
    result = read(trace.text())
    assert (result.steps, noted(result, "Warning")) == (3, False)
    assert not named(result, "step").forward.flops


def test_collectives_with_no_correlation_stay_in_their_steps(read):
    trace = trained()
    for kernel in (k for k in kernels_of(trace) if "nccl" in k["name"]):
        kernel["args"] = kernel["args"] | {"correlation": 0}
    result = read(trace.text())
    assert (result.steps, result.ranks[0].gpu_comm_ns, result.gpu_unattributed_ns) == (
        2,
        10_000,
        10_000,
    )
    assert noted(result, "lacks the launch of 2 kernels")


NAMES = ['say "hi"', "C:\\my\\", '{"a": "b", "c": [{}]}', "tab\there", "caf\udce9", "]"]


@pytest.mark.parametrize("piece", [7, 1 << 18])
@pytest.mark.parametrize("name", NAMES)
def test_a_name_that_is_not_escaped(read, monkeypatch, name, piece):
    monkeypatch.setattr(json_trace, "_PIECE", piece)
    trace = trained(steps=1)
    with trace.step(1):
        with trace.span("user_annotation", "RAW", {"note": "RAW"}):
            for number in range(10, 16):
                trace.operator(number, 7, name="RAW")
    result = read(trace.text().replace("RAW", name))
    assert named(result, name.replace("\udce9", "\ufffd")).forward.gpu_ns == 42_000
    assert times(result)["Linear_1"] == (30_000, 30_000, 60_000)


@pytest.mark.parametrize(
    "broken",
    [
        lambda text: text.replace('"stream": 7}', '"stream": 7, "GB/s": inf, "b": -nan}'),
        lambda text: text.replace('"stream": 7}', '"stream": 7, "file": "a"b.py"}'),
        lambda text: text.replace('"traceEvents"', '"mine": {\'rate\': 0.1}, "traceEvents"'),
        lambda text: text[:-1] + ', "mine": "a "b" c"}',
    ],
    ids=["inf", "an argument", "metadata before", "metadata after"],
)
def test_broken_json_that_a_report_does_not_need(read, broken):
    text = trained().text(distributedInfo={"rank": 3})
    assert broken(text) != text
    assert read(broken(text)) == read(text)


def test_a_bare_list(read):
    text = json.dumps(trained().events)
    assert times(read(text)) == times(read(trained().text()))
    with pytest.raises(report.Error, match="cut short"):
        read(text[:-1])


def test_a_trace_that_is_cut_anywhere_is_refused(read):
    text = trained(steps=1).text(distributedInfo={"rank": 3})
    for length in [*range(100, len(text), 37), *range(len(text) - 40, len(text))]:
        with pytest.raises(report.Error, match="cut short"):
            read(text[:length])


@pytest.mark.parametrize("error", [-150_000, 0, 800_000])
def test_a_gpu_clock_that_is_off_is_set_right(tmp_path, error):
    path, layers = tmp_path / "trace.json", {"Net_0": [("launch", 8000), ("sync_stream",)]}
    stream_programs.run(path, layers)
    right, trace = report.read(path), json.loads(path.read_text())
    for event in trace["traceEvents"]:
        event["ts"] += 200_000 + error * (event["cat"] == "kernel")
    path.write_text(json.dumps(trace))
    result = report.read(path)
    assert result.ranks[0].step_ns == pytest.approx(right.ranks[0].step_ns, rel=0.001)
    assert bool(noted(result, "the GPU's clock was")) == bool(error)
