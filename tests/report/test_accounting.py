"""All the time is accounted for: in the first line, step by step, and event by event."""

import csv
import io
import json
from dataclasses import asdict, astuple

import pandas as pd
import pytest

from support import ROOT
from support.exports import train, trained
from support.reports import named, times
from torch_nvtx import cli, report

MS = 1_000_000


def test_the_first_line_divides_the_wall_time(export, read):
    process = export.process()
    for step in range(2):
        with process.loop("step", step):
            with process.loop("data"):
                process.wait(40 * MS)
            process.launch(2 * MS, kind="MEMCPY")
            process.launch(30 * MS)
            process.launch(8 * MS, "ncclKernel")
            process.synchronize()
            process.wait(20 * MS)
        process.wait(500 * MS)
    (rank,) = read().ranks
    assert sum(astuple(rank.wall_split)) == rank.wall_ns
    assert rank.outside_steps_ns == pytest.approx(500 * MS, abs=2000)
    assert " ".join(str(read()).split()).startswith(
        "A step takes 100.00 ms: 30.00 computing, 8.00 communicating, 2.00 copying, 40.00 waiting "
        "for data, 20.00 idle. Another 500.00 ms in all lie between steps."
    )


def with_evaluation(process):
    for step in (4, 5, 6):
        for kind, length in [("train", step * MS), *[("eval", MS)] * 2 * (step == 5)]:
            with process.loop("step", step):
                with process.layer("model"):
                    process.launch(length)
                process.synchronize()
                process.mark(f"kind {kind}", 0)


def test_one_step_by_its_number(export, read, tmp_path):
    with_evaluation(export.process())
    assert read().ranks[0].step_numbers == [4, 5, 6]
    path = tmp_path / "export.sqlite"
    for options, time in (({"step": 5}, 5 * MS), ({"step": 5, "kind": "eval"}, MS)):
        result = report.read(path, **options)
        assert (result.steps, result.ranks[0].step_numbers, result.gpu_ns) == (1, [5], time)
        assert times(result)["model"] == (time, None, None)
        assert result.ranks[0].wall_ns == pytest.approx(time, abs=10_000)
    with pytest.raises(report.Error, match=r"no step 9\. Its steps are 4-6\."):
        report.read(path, step=9)
    with pytest.raises(report.Error, match="holds no single steps"):
        report.read(ROOT / "tests/stored/report-1.json", step=0)


def test_records_keep_kinds_apart(export, read):
    with_evaluation(export.process())
    lines = csv.DictReader(io.StringIO(report.render(read(), "csv")))
    assert lines.fieldnames[-2:] == ["kind", "steps"]
    found = [(r["kind"], r["steps"], r["gpu_ns"]) for r in read().records() if r["name"] == "model"]
    assert found == [("train", 3, 15 * MS), ("eval", 2, 2 * MS)]


def test_events_add_up_to_the_report(export, read, tmp_path):
    for rank in (3, 1):
        train(export.process(rank), scale=lambda step, block, rank=rank: rank + step)
    result, events = read(), report.events(tmp_path / "export.sqlite")
    work, ranges, calls = map(pd.DataFrame, (events.work, events.ranges, events.calls))
    work["ns"], ranges["ns"] = work.end_ns - work.start_ns, ranges.end_ns - ranges.start_ns
    for table, key in ((work, "gpu_own_ns"), (ranges, "cpu_ns")):
        figures = {(r["rank"], r["name"], r["phase"]): r[key] for r in result.records() if r[key]}
        assert table.groupby(["rank", "row", "phase"]).ns.sum().to_dict() == figures
    slowest = work.loc[work.ns.idxmax(), ["rank", "step", "name", "kernel_class"]]
    assert [*slowest] == [3, 2, "gemm_grad", "matmul"]
    assert [*calls.row] == [*work.row]
    with pytest.raises(report.Error, match="holds no events"):
        report.events(ROOT / "tests/stored/report-1.json")


def test_a_rows_share_is_the_one_that_the_table_shows(tmp_path):
    result = report.read(trained(tmp_path / "a.sqlite"))
    assert named(result, "backward").share == 0
    assert named(result, "model").share == pytest.approx(6 / 6.5)
    flat = json.loads(report.render(result, "json", view="flat"))["rows"]
    assert sum(row["share"] for row in flat) == pytest.approx(1)


def test_diff_folds_equal_blocks(tmp_path, capsys):
    before = trained(tmp_path / "a.sqlite", blocks=8)
    after = trained(tmp_path / "b.sqlite", blocks=8, scale=lambda *_: 2)
    assert cli.main(["diff", str(before), str(after)]) == 0
    text = capsys.readouterr().out
    assert ("blocks.*" in text, "blocks.3" in text) == (True, False)


@pytest.mark.parametrize("name", ["report-1-gpu.json", "report-2.json"])
def test_a_stored_report_opens_with_its_figures(name):
    path = ROOT / "tests/stored" / name
    result, stored = report.read(path), json.loads(path.read_text())
    assert [(rank.rank, rank.gpu_ns) for rank in result.ranks] == [(0, 19.5 * MS), (1, 31.5 * MS)]
    assert [asdict(row.split) for row in result.rows] == [row["split"] for row in stored["rows"]]
    assert [finding.text for finding in result.findings] == [f["text"] for f in stored["findings"]]
    optimizer = named(result, "optimizer")
    assert (optimizer.role, named(result, "backward").share) == ("optimizer", 0)
    assert named(result, "model").forward.kernels[0].kernel_class == "matmul"
    assert "Slowest rank" in str(result)
