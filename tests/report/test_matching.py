"""Which row gets which GPU work."""

import pytest

from support.exports import AUTOGRAD, CATEGORY, OTHER, train
from support.reports import named, noted, times

MS = 1_000_000
ENGINE = "autograd::engine::evaluate_function: "


def test_a_training_run(export, read):
    train(export.process())
    result = read()
    assert (result.steps, result.gpu_ns, result.notes) == (3, 19.5 * MS, [])
    assert times(result) == {
        "step": (19.5 * MS, None, None),
        "model": (6 * MS, None, 12 * MS),
        "model.blocks.0": (3 * MS, None, 6 * MS),
        "model.blocks.1": (3 * MS, None, 6 * MS),
        "backward": (12 * MS, None, None),
        "optimizer": (1.5 * MS, None, None),
    }
    model, block = named(result, "model"), named(result, "model.blocks.1")
    assert (block.parent, block.module_class, block.backward.calls) == (model.id, "Block", 3)
    assert (model.backward.gpu_own_ns, model.backward.gpu_ops) == (0, 6)
    assert (model.forward.cpu_ns, model.forward.cpu_own_ns) == (21_000, 9000)
    assert named(result, "backward").forward.cpu_own_ns == 6000  # less its wait for the layers
    assert model.share == pytest.approx(18 / 19.5)
    assert [(k.name, k.calls, k.gpu_ns) for k in model.backward.kernels] == [
        ("gemm_grad", 6, 12 * MS)
    ]


def test_every_kind_of_work_counts_and_none_is_dropped(export, read):
    process = export.process()
    process.launch(1)
    with process.range("all"):
        for power, kind in enumerate(["KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE"], 1):
            process.launch(10**power, kind=kind)
        process.launch(100_000, is_recorded=False)
    result = read()
    assert (times(result)["all"][0], result.gpu_unattributed_ns) == (11_110, 100_001)
    names = [kernel.name for kernel in result.rows[0].forward.kernels]
    assert names == ["[graph replay]", "[memset]", "[copy host to device]", "kernel"]


def test_work_follows_the_launching_thread(export, read):
    process = export.process()
    with process.range("main"), process.on(OTHER, "prefetch"), process.range("side"):
        process.launch(5)
    assert times(read()) == {"main": (0, None, None), "side": (5, None, None)}


def test_a_side_thread_does_not_get_the_loops_backward(export, read):
    process = export.process()
    with process.on(OTHER, "prefetch"):
        process.event(59, -5000, 10**9, "side")
    train(process)
    assert times(read())["side"][0] == 0


def test_overlapping_ranges_each_get_their_own_span(export, read):
    process = export.process()
    process.now = 0
    process.event(60, 0, 2500, "first")
    process.event(60, 1500, 3500, "second")
    for duration in (1, 10, 100):
        process.launch(duration)
    assert times(read()) == {"first": (11, None, None), "second": (110, None, None)}


def test_custom_domains_and_messages_pair_by_id(export, read):
    process = export.process()
    with process.range("attention", "Gradient", CATEGORY["forward"], 7) as id_:
        process.launch(1)
    with process.range("attention", "Gradient", CATEGORY["forward"], id_):  # resumed
        process.launch(2)
    with process.range("impostor", "Forward", payload=id_):
        process.launch(4)
    for _ in range(2):
        with process.range("another name", "Forward", CATEGORY["backward"], id_):
            process.launch(8)
    result = read()
    assert times(result) == {"attention": (3, None, 16), "impostor": (4, None, None)}
    assert times(result, "calls")["attention"] == (1, None, 1)


def test_a_recompute_goes_to_its_own_layer_and_not_to_the_one_that_needed_it(export, read):
    process = export.process()
    with process.layer("model") as model, process.layer("block") as block:
        with process.layer("a"):
            process.launch(1)
        with process.layer("b") as last:
            process.launch(2)
    with (
        process.gradient("model", model),
        process.gradient("block", block),
        process.gradient("b", last),
    ):
        with process.layer("block", "Recompute"), process.layer("a", "Recompute"):
            process.launch(10)
        process.launch(100)
    result = read()
    expected = {
        "model": (3, None, 110),
        "block": (3, 10, 100),
        "a": (1, 10, None),
        "b": (2, None, 100),
    }
    assert times(result) == expected
    assert named(result, "b").backward.cpu_ns == 3000


def test_collectives_are_communication(export, read):
    process = export.process()
    with process.layer("fc"):
        process.launch(1)
        process.launch(10, "ncclDevKernel_AllReduce_Sum_f32_RING_LL")
        with process.loop("communication"):
            process.launch(100, kind="MEMCPY")
    (row,) = read().rows
    assert (row.forward.gpu_ns, row.forward.gpu_comm_ns, row.forward.cpu_comm_ns) == (
        111,
        110,
        2000,
    )


def foreign_step(process, thread_name, suffix):
    with process.range("attention"):
        with process.range(f"aten::to, seq = 8{suffix}"):  # made no node
            pass
    with process.range("mlp"), process.range(f"aten::linear, seq = 8{suffix}"):
        process.launch(1)
    with process.range("backward"), process.on(AUTOGRAD, thread_name):
        with process.range(f"{ENGINE}AddmmBackward0{suffix}"):
            with (
                process.range(f"AddmmBackward0, seq = 8{suffix}"),
                process.range(f"aten::mm{suffix}"),
            ):
                process.launch(10)
            process.launch(100)
        with process.range(f"{ENGINE}torch::autograd::AccumulateGrad{suffix}"):
            process.launch(1000)


@pytest.mark.parametrize(
    ("thread_name", "suffix"),
    [("pt_autograd_0", ", op_id = 3, sizes = [[2]]"), (None, "")],
    ids=["new", "old"],
)
def test_a_profile_made_with_pytorchs_labels(export, read, thread_name, suffix):
    foreign_step(export.process(), thread_name, suffix)
    expected = {"attention": (0, None, None), "mlp": (1, None, 110), "backward": (1110, None, None)}
    assert times(read()) == expected
    with_operators = times(read(ops=True))
    assert (with_operators["aten::linear"], with_operators["aten::mm"]) == (
        (1, None, 110),
        (None, None, 10),
    )


def test_processes_with_equal_ids_stay_apart(export, read):
    train(export.process(rank=1), scale=lambda step, block: 3 if block else 1)
    train(export.process(rank=0), scale=lambda step, block: 1 if block else 2)
    with export.process(rank=1).range("decode"):  # a DataLoader worker
        pass
    result = read()
    assert [(rank.rank, rank.gpu_ns) for rank in result.ranks] == [(0, 25.5 * MS), (1, 31.5 * MS)]
    assert [named(result, f"model.blocks.{block}").slowest_rank for block in (0, 1)] == [0, 1]
    assert named(result, "decode", rank=1).forward.calls == 1


@pytest.mark.parametrize("cause", ["data", "launches"])
def test_an_idle_gpu_is_pointed_out(export, read, cause):
    process = export.process()
    for index in range(3):
        with process.loop("data"):
            process.wait(3 * MS if cause == "data" else 0)
        with process.loop("step", index):
            process.wait(0 if cause == "data" else 3 * MS)
            process.launch(MS)
            process.now = process.gpu_free
    (finding,) = read().findings
    assert finding.cost_ns == pytest.approx(9 * MS, rel=0.01)
    assert finding.code == ("data_wait" if cause == "data" else "launch_bound")


def test_without_gpu_work_the_figures_are_the_cpus(export, read):
    with export.process().range("only"):
        pass
    result = read()
    cell = result.rows[0].forward
    assert (result.clock, cell.cpu_ns, cell.gpu_ns, cell.gpu_ops) == ("cpu", 1000, None, None)
    assert noted(result, "no GPU work")
