"""Which part of a profile is reported."""

import pytest

from support.exports import CATEGORY
from support.reports import noted, times


def work(process):
    with process.layer("fc"):
        process.launch(10)


def whole_steps(process, indices):
    for index in indices:
        with process.loop("data"):
            pass
        with process.loop("step", index):
            work(process)


@pytest.mark.parametrize(
    ("start", "end"),
    [(None, None), (9 * 10**11, 9 * 10**11 + 5), (None, 2**63 - 1), (None, -(10**9))],
)
def test_a_step_that_never_closed_is_left_out(export, read, start, end):
    process = export.process()
    export.tables["ANALYSIS_DETAILS"].append((10**9,))
    whole_steps(process, [0, 1])
    process.event(59, start or process.wait(), end, "step", "torch_nvtx", CATEGORY["step"], 2)
    work(process)
    result = read()
    assert (result.steps, times(result)["fc"][0], result.ranks[0].gpu_left_out_ns) == (2, 20, 10)
    assert noted(result, "1 incomplete step")
    assert read(whole=True).gpu_ns == 30


def test_a_step_whose_start_was_not_recorded_is_left_out(export, read):
    process = export.process()
    work(process)
    whole_steps(process, [7, 8])
    result = read()
    assert (result.steps, times(result, "calls")["data"][0], result.gpu_ns) == (2, 2, 20)
    assert noted(result, "1 incomplete step")


@pytest.mark.parametrize(("did_its_work", "steps"), [(True, 3), (False, 2)])
def test_a_step_left_by_break_counts_if_it_did_its_work(export, read, did_its_work, steps):
    process = export.process()
    whole_steps(process, [0, 1])
    with process.loop("step", 2):
        if did_its_work:
            work(process)
        process.mark("interrupted")
    assert read().steps == steps


def test_with_no_complete_step_the_rest_is_shown(export, read):
    process = export.process()
    process.event(59, process.wait(), None, "step", "torch_nvtx", CATEGORY["step"], 0)
    process.event(59, process.wait(), None, "model", "Forward")
    work(process)
    result = read()
    assert (result.steps, times(result)) == (0, {"fc": (10, None, None)})
    assert noted(result, "No step is complete")
    assert noted(result, "1 range that never closed")


def test_only_the_window_is_reported_and_epochs_do_not_split_it(export, read):
    process = export.process()
    with process.range("train"):
        with process.loop("epoch", 0):
            whole_steps(process, [0])
            process.open_window()
            whole_steps(process, [1])
        with process.loop("epoch", 1):
            whole_steps(process, [2])
            process.mark("capture end")
            whole_steps(process, [3])
    result = read()
    assert (result.steps, result.gpu_ns, [*times(result)]) == (
        2,
        20,
        ["train", "data", "step", "fc"],
    )
    assert noted(result, "6 ranges outside the capture window")
    assert read(whole=True).steps == 4


def test_a_range_that_crosses_steps_does_not_split_the_tree(export, read):
    process = export.process()
    process.event(59, process.now + 3500, 10**9, "epoch of mine")
    whole_steps(process, [0, 1])
    assert times(read(), "calls")["fc"][0] == 2
