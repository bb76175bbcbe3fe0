"""Columns that add up, and a table that fits."""

import csv
import io
import json
from dataclasses import astuple

import pytest

from support.exports import AUTOGRAD, Export, train
from support.reports import named
from torch_nvtx import report
from torch_nvtx.report._renderers.kernel_names import shortened

MS = 1_000_000


def checkpointed_step(process):
    process.fact("class Block: model.block")
    with process.loop("step", 0):
        process.launch(1)
        with process.layer("model") as model, process.layer("model.block") as block:
            with process.range("library"):
                process.launch(10)
        with process.loop("backward"), process.on(AUTOGRAD):
            process.launch(100)
            with process.gradient("model", model), process.gradient("model.block", block):
                with process.layer("model.block", "Recompute"), process.range("library"):
                    process.launch(1000)
                with process.range("library"):
                    process.launch(10_000)
                process.launch(100_000, "ncclDevKernel_AllReduce")
        with process.loop("optimizer"):
            process.launch(1_000_000)


def test_a_column_means_the_same_on_every_row(export, read):
    checkpointed_step(export.process())
    assert {row.name: astuple(row.split) for row in read().rows} == {
        "step": (10, 1000, 10_100, 100_000, 1_000_001),
        "model": (10, 1000, 10_000, 100_000, 0),
        "model.block": (10, 1000, 10_000, 100_000, 0),
        "library": (10, 1000, 10_000, 0, 0),
        "backward": (0, 0, 100, 0, 0),
        "optimizer": (0, 0, 0, 0, 1_000_000),
    }
    lines = list(csv.DictReader(io.StringIO(report.render(read(), "csv"))))
    assert [line["split_recompute_ns"] for line in lines if line["name"] == "model"] == ["1000", ""]


@pytest.mark.parametrize("view", ["flat", "class"])
def test_a_librarys_range_is_its_layers_own_time(export, read, view):
    checkpointed_step(export.process())
    rows = {r["name"]: r for r in json.loads(report.render(read(), "json", view=view))["rows"]}
    block = rows["Block" if view == "class" else "model.block"]
    own = [block[phase]["gpu_own_ns"] for phase in ("forward", "recompute", "backward")]
    assert ("library" in rows, own, block["forward"]["calls"]) == (False, [10, 1000, 110_000], 1)


def test_what_autograds_thread_launches_is_backward_whatever_the_range_is_called(export, read):
    process = export.process()
    with process.range("second half"), process.on(AUTOGRAD):
        process.launch(5)
    assert astuple(named(read(), "second half").split) == (0, 0, 5, 0, 0)


def language_model(process, root="Llama", prefix="", scale=1, top=None):
    def layer(name, kind):
        name = f"{root}.{prefix}{name}" if name else top or root
        process.fact(f"class {kind}: {name}")
        return process.layer(name)

    for step in range(2):
        with process.loop("data"):
            pass
        with process.loop("step", step):
            with layer("", root), layer("model", "Decoder"):
                for index in range(30):
                    with layer(f"model.layers.{index}", "Block"):
                        process.launch(MS, "residual")
                        with layer(f"model.layers.{index}.post_attention_layernorm", "Norm"):
                            process.launch(scale * MS, "norm")
                        process.fact(f"class GELU: GELU#{index + 2}")
                        with process.layer(f"GELU#{index + 2}"):
                            process.launch(MS)
            with process.loop("optimizer"):
                process.launch(1)


def test_a_large_model_is_folded_with_short_names(export, read, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    language_model(export.process(), "Peft", "base_model.")
    text = report.render(read(), kernels=1)
    table = [line.split() for line in text.partition("\n\n")[0].splitlines()[6:]]
    assert [" ".join(line[: 4 if line[0] == "-" else 2]) for line in table] == [
        "data 1",
        "step 1",
        "Peft.base_model.model 1",
        "layers.* 30",
        "- 30.00 ms residual",
        "post_attention_layernorm 30",
        "- 30.00 ms norm",
        "GELU 30",
        "- 30.00 ms kernel",
        "optimizer 1",
        "- 0.000 ms kernel",
    ]
    assert max(map(len, text.splitlines())) <= 80
    assert report.render(read(), view="tree", top=1000).count("post_attention_layernorm") == 30
    assert len(json.loads(report.render(read(), "json"))["rows"]) == 95


def test_a_cap_never_hides_data_or_the_optimizer(export, read):
    language_model(export.process())
    first_words = [line.split()[0] for line in report.render(read(), top=2).splitlines() if line]
    assert {"data", "optimizer"} <= set(first_words)
    assert "layers.*" not in first_words


def test_a_few_layers_of_a_sequential_stay_apart(export, read):
    process = export.process()
    with process.layer("main"):
        for index, kind in enumerate(["Conv2d", "ReLU", "Conv2d"]):
            process.fact(f"class {kind}: main.{index}")
            with process.layer(f"main.{index}"):
                process.launch(MS)
    text = report.render(read())
    assert all(name in text for name in ("0 Conv2d", "1 ReLU", "2 Conv2d"))


@pytest.mark.parametrize("top", [None, "Peft.base_model.model"], ids=["call", "generate"])
def test_diff_matches_layers_across_a_wrapper(tmp_path, top):
    reports = []
    for options in [(), ("Peft", "base_model.model.", 2, top)]:
        language_model((export := Export()).process(), *options)
        reports.append(report.read(export.save(tmp_path / f"{len(options)}.sqlite")))
    changes = report.diff(*reports, view="folded").changes
    assert [change.path for change in changes if change.percent is None] == []
    worst = max(changes, key=lambda change: change.percent)
    assert (worst.path[-1], worst.percent) == ("Llama.model.layers.*.post_attention_layernorm", 100)


@pytest.mark.parametrize("view", ["tree", "folded", "flat", "class"])
def test_noise_is_no_clear_change_in_any_view(tmp_path, view):
    reports = []
    for extra in (0, 0.1):
        train((export := Export()).process(), 4, scale=lambda s, _, extra=extra: 1 + s % 2 + extra)
        reports.append(report.read(export.save(tmp_path / f"{extra}.sqlite")))
    changes = report.diff(*reports, view=view).changes
    assert any(change.change_ns for change in changes)
    assert [change for change in changes if change.is_clear] == []


def test_kernels_keep_the_part_that_tells_them_apart():
    launcher = "void at::native::vectorized_elementwise_kernel<(int)4, at::native::{}, Array>(int)"
    names = {
        launcher.format("CUDAFunctor_add<float>"): "CUDAFunctor_add <float>",
        launcher.format("CUDAFunctor_add<long>"): "CUDAFunctor_add <long>",
        launcher.format("BinaryFunctor<float, inner::MulFunctor<float>>"): "MulFunctor",
        "void at::native::<unnamed>::layer_norm_kernel<float>(int, T1 *)": "layer_norm_kernel",
        "ampere_sgemm_128x128_tn": "ampere_sgemm_128x128_tn",
        "[copy host to device]": "[copy host to device]",
    }
    assert shortened(list(names)) == names
