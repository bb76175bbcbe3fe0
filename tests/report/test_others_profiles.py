"""Profiles that were made without torch_nvtx."""

import json
from dataclasses import astuple

import pytest

from support.exports import AUTOGRAD, OTHER
from support.reports import named, noted
from support.torch_traces import TorchTrace
from torch_nvtx import report

MS = 1_000_000


def loop(process, rounds=5, gap=0, name="step {}", autograds_name="pt_autograd_0"):
    """Each round copies for 1 ms, and computes for 2 in forward, 4 in backward and 1 to update."""
    for number in range(rounds):
        process.wait(gap)
        with process.range(name.format(number)):
            process.launch(MS, kind="MEMCPY")
            with process.range("forward"):
                process.launch(2 * MS)
            with process.on(AUTOGRAD, autograds_name):
                process.launch(4 * MS)
            with process.range("optimizer"):
                process.launch(MS)
            process.synchronize()


def per_step_ms(result):
    part = result.kinds[0]
    rows = part.rows or result.rows
    splits = (astuple(row.split) for row in rows if row.parent is None)
    return [sum(times) / part.steps / MS for times in zip(*splits, strict=True)]


@pytest.mark.parametrize("name", ["step {}", "train", "request_{}"])
def test_steps_are_the_rounds_of_a_range_that_repeats(export, read, name):
    loop(export.others_process(), name=name)
    result = read()
    assert (result.steps, result.ranks[0].step_numbers) == (5, [0, 1, 2, 3, 4])
    assert per_step_ms(result) == [3, 0, 4, 0, 1]
    assert noted(result, f"round of `{name.format('*')}`")
    assert read(step_range="").steps == 0


def test_what_is_outside_the_rounds_is_kept_apart(export, read):
    process = export.others_process()
    with process.range("job"):
        with process.range("set-up"):
            process.launch(9 * MS)
            process.synchronize()
        for epoch in range(3):
            with process.range(f"Epoch {epoch}"):
                loop(process, rounds=3)
                process.launch(2 * MS)
                process.synchronize()
    result = read()
    assert [(kind.name, kind.steps, kind.gpu_ns) for kind in result.kinds] == [
        ("step", 9, 72 * MS),
        ("outside", 0, 15 * MS),
    ]
    assert named(result, "job").forward.calls == 1
    assert result.ranks[0].outside_steps_ns == pytest.approx(4 * MS, rel=0.02)
    assert "with 15.00 ms of GPU work. --kind outside" in str(result)
    assert named(read(kind="outside"), "set-up").forward.gpu_ns == 9 * MS


def test_a_gap_before_a_steps_first_copy_is_a_wait_for_data(export, read):
    loop(export.others_process(), gap=20 * MS)
    result = read(kind="step")
    assert result.steps == 4  # the last has no wait, and would be too short
    assert named(result, "wait for data").forward.cpu_ns == pytest.approx(80 * MS, rel=0.01)
    assert result.ranks[0].wall_split.data_ns == pytest.approx(80 * MS, rel=0.01)
    assert result.findings[0].code == "data_wait"
    assert noted(result, "is inferred")


@pytest.mark.parametrize(("idles_on", "code"), [(0, "data_wait"), (10 * MS, "launch_bound")])
def test_a_gap_that_a_loaders_thread_ends_is_a_wait_for_data(export, read, idles_on, code):
    process = export.others_process()
    for number in range(5):
        process.wait(20 * MS)
        with process.on(OTHER, None), process.range("decode"):
            process.launch(MS // 10, kind="MEMCPY")
        process.wait(idles_on)
        with process.range(f"step {number}"):
            process.launch(7 * MS), process.synchronize()
    assert read().findings[0].code == code


@pytest.mark.parametrize("case", ["layers in a pass", "a library's", "uneven", "a small part"])
def test_not_all_that_repeats_is_a_step(export, read, case):
    process = export.others_process()
    with process.range("forward" if case == "layers in a pass" else "run"):
        for number in range(6):
            with process.range("block", "cuBLAS" if case == "a library's" else ""):
                for _ in range(2**number if case == "uneven" else 1):
                    process.launch(MS)
        process.wait(MS)
        with process.range("rest"):
            process.launch(50 * MS if case == "a small part" else 1)
    assert read().steps == 0


def test_layers_that_differ_in_a_number_make_one_round(export, read):
    process = export.others_process()
    for _ in range(4):
        for layer in range(3):
            with process.range(f"layer_{layer}"):
                process.launch(MS)
    assert (read().steps, read().kinds[0].gpu_ns) == (3, 9 * MS)


def test_the_user_names_the_range(export, read):
    process = export.process()
    for step in range(2):
        with process.loop("step", step):
            loop(process, rounds=3, name="micro [{}]")
    assert (read().steps, read(step_range="micro*").steps) == (2, 6)
    assert read(step_range="micro [1]").steps == 1
    with pytest.raises(report.Error, match="no range that matches 'macro'"):
        read(step_range="macro")


def test_autograds_thread_is_found_with_no_name(export, read):
    loop(export.others_process(), autograds_name=None)
    assert per_step_ms(read()) == [3, 0, 4, 0, 1]
    assert noted(read(), "taken for autograd's")


def test_a_thread_that_launches_while_the_loop_is_in_a_call_is_not_autograds(export, read):
    process = export.others_process()
    for _ in range(3):
        with process.range("step"):
            process.launch(MS)
            began = process.now
            process.synchronize()
            ended, process.now = process.now, began + 5000
            with process.on(OTHER, None):
                process.launch(1000)
            process.now = ended + 5000
    assert read().gpu_unattributed_ns == 3000


@pytest.mark.parametrize("step_range", [None, ""])
def test_a_loaders_thread_keeps_its_work_and_gets_no_other(export, read, step_range):
    process = export.others_process()
    start = process.now
    with process.on(OTHER, None):
        process.launch(1000)
    loop(process)
    with process.on(OTHER, None):
        process.event(59, start, process.now, "prefetch", "DALI")
    assert named(read(step_range=step_range), "prefetch").forward.gpu_ns == 1000


def saved(trace, path, **top_level):
    path.write_text(trace.text(**top_level))
    return path


def bare_steps(numbers, start=1000):
    """With no range around the model. 10 in forward, 20 in backward, and 3 after it."""
    trace = TorchTrace()
    trace.now = start
    for number in numbers:
        with trace.step(number):
            trace.operator(number, 10)
            with trace.node(number):
                trace.kernel(20)
            trace.operator(1000 + number, 3)
    return trace


def test_forward_outside_any_layer_is_forward(tmp_path):
    result = report.read(saved(bare_steps([0, 1]), tmp_path / "t.json"))
    assert astuple(named(result, "step").split) == (20_000, 0, 40_000, 0, 6000)


def test_a_closure_is_forward_and_backward(tmp_path):
    trace = TorchTrace()
    with trace.step(0), trace.span("user_annotation", "Optimizer.step#LBFGS.step"):
        with trace.module("Net_0"):
            trace.operator(0, 10)
        with trace.node(0):
            trace.kernel(20)
        trace.kernel(3)
    result = report.read(saved(trace, tmp_path / "t.json"))
    assert astuple(named(result, "step").split) == (10_000, 0, 20_000, 0, 3000)


@pytest.mark.parametrize(
    ("second", "host", "steps"),
    [([6, 7], "a", [[2, 3, 6, 7]]), ([6, 7], "b", [[2, 3], [6, 7]]), ([2, 3], "a", [[2, 3]] * 2)],
    ids=["a later window", "another machine", "another run"],
)
def test_a_processs_windows_are_one_rank(tmp_path, second, host, steps):
    saved(bare_steps([2, 3]), tmp_path / "1.json", host_name="a")
    saved(bare_steps(second, start=10**6), tmp_path / "2.json", host_name=host)
    ranks = report.read(tmp_path).ranks
    assert [rank.step_numbers for rank in ranks] == steps
    assert max(rank.outside_steps_ns for rank in ranks) < 10_000


def test_a_merged_traces_ranks_stay_apart_or_it_is_refused(tmp_path):
    def merged(pid_of):
        traces = enumerate([bare_steps([0]), bare_steps([0, 1])])
        events = [e | {"pid": pid_of(n, e["pid"])} for n, trace in traces for e in trace.events]
        (path := tmp_path / "t.json").write_text(json.dumps({"traceEvents": events}))
        return report.read(path)

    labelled = merged(lambda rank, pid: f"[TP0{rank}] {pid}")
    assert [(rank.steps, rank.gpu_ns) for rank in labelled.ranks] == [(1, 33_000), (2, 66_000)]
    with pytest.raises(report.Error, match="merged from several processes"):
        merged(lambda rank, pid: 100 * rank + pid)


@pytest.mark.parametrize("category", ["xpu_runtime", "mtia_runtime", "privateuse1_driver"])
def test_another_makers_kernels_find_their_rows(tmp_path, category):
    path = saved(bare_steps([0]), tmp_path / "t.json")
    path.write_text(path.read_text().replace("cuda_runtime", category))
    assert named(report.read(path), "step").split.backward_ns == 20_000


def test_a_range_that_the_profilers_end_cut_off_does_not_split_the_model(tmp_path):
    trace = TorchTrace()
    for number in range(3):
        with trace.step(number):
            start = trace.now = trace.now + 3
            with trace.module("Net_0"):
                trace.operator(number, 50)
        trace.add(
            "user_annotation", "iteration", start, trace.now + 2 - start, {"finished": number < 2}
        )
    assert named(report.read(saved(trace, tmp_path / "t.json")), "Net_0").forward.calls == 3
