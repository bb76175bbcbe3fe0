"""Unlike steps are never averaged, and a step lasts as long as the GPU takes."""

import json

import pytest

from support import ROOT
from support.exports import Export, train
from support.reports import named, noted, times
from torch_nvtx import cli, report

MS = 1_000_000


def found(process, kind, time, *verdicts):
    with process.loop("step", 0):
        with process.layer("model"):
            process.launch(time)
        for text, distance in [(f"kind {kind}", 0), *verdicts]:
            process.mark(text, distance)
        process.now = max(process.now, process.gpu_free)


def generation(path, decode=MS):
    process = (export := Export()).process()
    for _ in range(2):
        found(process, "prefill", 100 * MS)
        for _ in range(5):
            found(process, "decode", decode)
    return export.save(path)


def test_each_kind_has_its_figures_and_a_stored_report_keeps_them(tmp_path):
    result = report.read(generation(tmp_path / "a.sqlite"))
    assert [(k.name, k.steps, k.gpu_ns) for k in result.kinds] == [
        ("prefill", 2, 200 * MS),
        ("decode", 10, 10 * MS),
    ]
    assert (result.steps, named(result, "model").forward.gpu_sd_ns) == (12, None)
    (stored := tmp_path / "a.json").write_text(report.render(result, "json"))
    decode = report.read(stored, kind="decode")
    assert decode == report.read(tmp_path / "a.sqlite", kind="decode")
    assert (decode.steps, times(decode)["model"][0]) == (10, 10 * MS)
    assert report.render(result).count("ms per step") == 2
    with pytest.raises(report.Error, match="Its kinds are prefill, decode"):
        report.read(stored, kind="train")


def test_a_small_kind_gets_a_line(tmp_path):
    text = report.render(report.read(generation(tmp_path / "a.sqlite", decode=10_000)))
    assert (text.count("ms per step"), "decode (10 steps of" in text) == (1, True)


@pytest.mark.parametrize("view", ["tree", "folded", "flat", "class"])
def test_diff_sees_a_slower_decode_in_every_view(tmp_path, capsys, view):
    paths = [str(generation(tmp_path / f"{n}.sqlite", decode=n * MS)) for n in (1, 3)]
    options = "--fail-above", "50", "--view", view
    assert cli.main(["diff", *paths, *options]) == 1
    assert "in decode" in capsys.readouterr().err
    assert cli.main(["diff", *paths, *options, "--kind", "prefill"]) == 0


def test_joined_ranges_are_one_step(export, read):
    process = export.process()
    found(process, "train", 1, ("joins", 1))  # the rest of a step from before the recording
    found(process, "train", 10, ("incomplete", 0))
    found(process, "eval", 100)
    found(process, "train", 1000, ("joins", 2))
    found(process, "train", 10_000, ("joins", 1))
    found(process, "train", 100_000, ("no step", 0))
    result = read()
    assert [(k.name, k.steps, k.gpu_ns) for k in result.kinds] == [
        ("train", 1, 11_010),
        ("eval", 1, 100),
    ]
    assert (named(read(kind="train"), "step").forward.calls, noted(result, "incomplete")) == (
        1,
        False,
    )


def test_a_range_around_steps_has_its_time_in_each_kind(export, read):
    process = export.process()
    with process.range("all"):
        found(process, "train", 5 * MS)
        found(process, "eval", MS)
    assert [times(read(kind=kind))["all"][0] for kind in ("train", "eval")] == [5 * MS, MS]
    assert named(read(), "step").parent == named(read(), "all").id


@pytest.mark.parametrize("wait", [0, 100 * MS])
def test_a_wait_before_the_first_step_does_not_take_its_call_away(export, read, wait):
    process = export.process()
    with process.loop("step", 0):
        start = process.wait()
        process.wait(wait)
        process.mark("no step")
    found(process, "train", MS)
    process.event(59, start, process.wait(), "iteration")
    with process.range("iteration"):
        found(process, "train", MS)
    assert named(read(), "iteration").forward.calls == 2


@pytest.mark.parametrize("wait", [0, 100 * MS])
def test_a_wait_at_the_end_of_a_skipped_iteration_adds_no_call(export, read, wait):
    process = export.process()
    start = process.wait()
    found(process, "train", MS, ("no step", 0))
    with process.loop("step", 1):
        process.event(59, start, process.wait(1000 + wait), "iteration")
        with process.range("iteration"), process.layer("model"):
            process.launch(MS)
        process.mark("kind train", 0)
    assert named(read(), "iteration").forward.calls == 1


def test_a_cpu_that_runs_ahead_does_not_shorten_the_step(export, read):
    process = export.process()
    for index in range(3):
        with process.loop("step", index):
            process.launch(50 * MS)
    (rank,) = (result := read()).ranks
    assert rank.step_ns == [50 * MS + 1010, 50 * MS, 50 * MS]
    assert (rank.wall_ns, rank.gpu_idle_ns, result.notes) == (sum(rank.step_ns), 1010, [])


def test_each_device_has_its_idle_time_and_copies_are_told_from_kernels(export, read):
    export.tables["TARGET_INFO_GPU"] += [(0, "H100"), (1, "H100")]
    process = export.process()
    with process.loop("step", 0):
        process.launch(30 * MS, device=0)
        process.launch(10 * MS, kind="MEMCPY", device=1)
    result = read()
    found = [(d.id, d.name, d.busy_ns, d.idle_ns, d.copy_ns) for d in result.ranks[0].devices]
    assert found == [
        (0, "H100", 30 * MS, 10 * MS + 1010, 0),
        (1, "H100", 10 * MS, 30 * MS + 1010, 10 * MS),
    ]
    assert named(result, "step").forward.gpu_copy_ns == 10 * MS
    assert [(f.code, f.cost_ns) for f in result.findings] == [("copies", 10 * MS)]


def test_diff_judges_the_duration_as_well_as_the_work(tmp_path):
    reports = []
    for wait in (0, 5 * MS):
        process = (export := Export()).process()
        for index in range(3):
            with process.loop("step", index):
                process.wait(wait)
                process.launch(MS)
                process.now = process.gpu_free
        reports.append(report.read(export.save(tmp_path / f"{wait}.sqlite")))
    assert [change.phase for change in report.diff(*reports).regressions(50)] == ["duration"]


def test_an_older_report_whose_steps_differ_gives_no_verdict(tmp_path, capsys):
    stored = json.loads((ROOT / "tests/stored/report-1.json").read_bytes())
    trace = str(ROOT / "tests/stored/trace-1.json")
    for steps, code in [(2, 0), (4, 2)]:  # as for two optimizers
        stored["steps"] = stored["ranks"][0]["steps"] = steps
        (path := tmp_path / "old.json").write_text(json.dumps(stored))
        assert cli.main(["diff", str(path), trace, "--fail-above", "5"]) == code
    assert "counted this job's steps differently" in capsys.readouterr().err


def test_a_guessed_rank_is_marked(export, read):
    train(export.process(rank=1))
    train(export.process())
    ranks = json.loads(report.render(read(), "json"))["ranks"]
    assert [(rank["rank"], rank["rank_known"]) for rank in ranks] == [(0, False), (1, True)]
    assert "Rank 0?: GPU" in report.render(read())
