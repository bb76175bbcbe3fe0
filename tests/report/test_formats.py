import csv
import io
import json
import sqlite3
import statistics
from contextlib import closing
from dataclasses import replace

import pytest

from support import ROOT, processes
from support.exports import Export, train, trained
from support.reports import named, times
from torch_nvtx import report

MS = 1_000_000
NASTY = '=cmd|"x",[bold]</script><img src=x onerror=alert(1)>\x1b[2J\n{}'


def rows_of(table):
    return [line.split() for line in table.splitlines()]


def test_the_terminal_table_is_per_step(tmp_path):
    text = report.render(report.read(trained(tmp_path / "a.sqlite")), kernels=1)
    rows = rows_of(text)
    assert "GPU ms per step, from 3 steps" in text
    assert ["blocks.0", "1", "1.00", "2.00", "3.00", "46.2%", "0.004"] in rows
    assert ["-", "2.00", "ms", "gemm_grad"] in rows
    assert "\n    blocks.0" in text


def test_time_that_no_range_owns_is_in_every_format(export, read):
    export.process().launch(2 * MS, "stray")
    for format in ("terminal", "csv", "html"):
        assert "(in no range)" in report.render(read(), format)


def viewed(result, view, tmp_path, **options):
    (tmp_path / "view.json").write_text(report.render(result, "json", view=view, **options))
    return report.read(tmp_path / "view.json")


def test_views(tmp_path):
    result = report.read(trained(tmp_path / "a.sqlite", blocks=3, scale=lambda _, block: block + 1))
    folded = viewed(result, "folded", tmp_path)
    assert times(folded)["model.blocks.*"] == (9 * MS, None, 36 * MS)
    assert named(folded, "model.blocks.*").parent == named(folded, "model").id
    assert [*times(viewed(result, "flat", tmp_path, top=2))] == ["model.blocks.2", "model.blocks.1"]
    assert times(viewed(result, "class", tmp_path), "calls")["Block"] == (9, None, 9)
    assert [*times(viewed(result, "tree", tmp_path, top=3))] == ["step", "model", "model.blocks.2"]


def test_a_class_inside_itself_is_counted_once(export, read, tmp_path):
    process = export.process()
    process.fact("class Sequential: outer")
    process.fact("class Sequential: inner")
    with process.layer("outer"), process.layer("inner"):
        process.launch(7)
    assert times(viewed(read(), "class", tmp_path)) == {"Sequential": (7, None, None)}


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    result = report.read(trained(tmp_path / "a.sqlite", blocks=1, name=NASTY))
    table = report.render(result)
    assert "[bold]</script>" in table
    assert "\x1b" not in table
    cells = [row["name"] for row in csv.DictReader(io.StringIO(report.render(result, "csv")))]
    assert "'" + NASTY.format(0).replace("\x1b", "\\x1b").replace("\n", "\\n") in cells
    assert "<img src=x" not in report.render(result, "html")
    assert NASTY.format(0) in [
        row["name"] for row in json.loads(report.render(result, "json"))["rows"]
    ]


def test_the_environment_never_reaches_the_output(export, read):
    train(export.process())
    export.string("TOKEN=hunter2")
    export.tables["TARGET_INFO_SYSTEM_ENV"].append(("DeviceEnvironment", "TOKEN=hunter2"))
    for format in ("terminal", "json", "csv", "html"):
        assert "hunter2" not in report.render(read(), format)


def test_json_reads_back_whole(tmp_path):
    result = report.read(trained(tmp_path / "a.sqlite"))
    assert viewed(result, "tree", tmp_path) == result
    assert json.loads(report.render(result, "json"))["format"] == 2


def test_stored_files_of_format_1_open():
    from_trace, stored = (
        report.read(ROOT / "tests/stored" / name) for name in ("trace-1.json", "report-1.json")
    )
    assert [replace(row, critical_ns=None) for row in from_trace.rows] == stored.rows
    assert (stored.steps, named(stored, "model.0").backward.calls) == (2, 2)


def test_ranks_in_many_files(tmp_path):
    paths = []
    for node in range(8):
        export = Export()
        for rank in range(8 * node, 8 * node + 8):
            train(export.process(rank), scale=lambda *_, rank=rank: 2 if rank == 42 else 1)
        paths.append(export.save(tmp_path / f"node{node}.sqlite"))
    result = report.read(*reversed(paths), paths[0])
    assert [rank.rank for rank in result.ranks] == [*range(64)]
    assert named(result, "model.blocks.0", rank=7).slowest_rank == 42
    text = report.render(result)
    assert "Rank 0: GPU ms" in text
    assert "1 of 64 stand out" in text
    assert ["model.blocks.0", "42", "5.00", "3.00", "3.00"] in rows_of(text)
    assert "Rank 7: GPU ms" in report.render(result, ranks=[7])


def noisy(step, block):
    return [0.5, 1, 1.5][step]


def test_diff_is_per_step_with_the_spread(tmp_path):
    before = report.read(trained(tmp_path / "a.sqlite", steps=2))
    slower = trained(
        tmp_path / "b.sqlite", blocks=3, scale=lambda s, block: 1.5 if block else noisy(s, 0) + 0.2
    )
    result = report.diff(before, report.read(slower))
    changes = {(change.path[-1], change.phase): change for change in result.changes if change.path}
    clear, unclear, new = (changes[f"model.blocks.{block}", "backward"] for block in (1, 0, 2))
    assert (clear.before_ns, clear.after_ns, clear.percent, clear.is_clear) == (
        2 * MS,
        3 * MS,
        50,
        True,
    )
    assert (unclear.percent, unclear.is_clear) == (20, False)
    assert unclear.after_sd_ns == statistics.stdev([1.4 * MS, 2.4 * MS, 3.4 * MS])
    assert (new.before_ns, changes["model.blocks.1", "forward"].percent) == (None, 0)
    assert clear in result.regressions(10)
    assert unclear not in result.regressions(10)
    assert [
        "blocks.1",
        "backward",
        "2.00",
        "±",
        "0.000",
        "3.00",
        "±",
        "0.000",
        "+1.00",
        "+50.0",
        "slower",
    ] in rows_of(report.render(result))


@pytest.mark.parametrize(("limit", "code"), [("10", 1), ("25%", 0)])
def test_diff_fails_above_a_limit(tmp_path, limit, code):
    processes.cli("report", trained(tmp_path / "a.sqlite"), "-o", tmp_path / "a.json")
    after = trained(tmp_path / "b.sqlite", scale=lambda _, block: 1.2 if block else 1)
    done = processes.cli("diff", tmp_path / "a.json", after, "--fail-above", limit, code=code)
    assert ("model.blocks.1 (backward)" in done.stderr) is bool(code)


def test_the_report_never_imports_torch(tmp_path):
    code = (
        "import sys; from torch_nvtx import cli, report; result = report.read(sys.argv[1]);"
        "[report.render(result, format) for format in ('terminal', 'json', 'csv', 'html')];"
        "print('torch' in sys.modules)"
    )
    assert processes.python("-c", code, trained(tmp_path / "a.sqlite")).stdout == "False\n"


def test_nsyss_warnings_of_lost_events_are_passed_on(tmp_path):
    path = trained(tmp_path / "run.sqlite")
    warnings = [
        (1, "Number of NVTX events collected: \t7."),
        (2, "No CUDA events collected. Does the process use CUDA?"),
        (2, "CUPTI dropped 12 records. Some CUPTI events might be missing."),
        (2, "CUPTI dropped 340 records. Some CUPTI events might be missing."),
        (3, "Events in /home/someone/run/storage.dat were lost."),
        (2, "Not all NVTX events might have been collected."),
    ]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE DIAGNOSTIC_EVENT (severity, text)")
        database.executemany("INSERT INTO DIAGNOSTIC_EVENT VALUES (?, ?)", warnings)
    assert [note.removeprefix("Warning: nsys says: ") for note in report.read(path).notes] == [
        "CUPTI dropped 12 records. Some CUPTI events might be missing.",
        "Events in storage.dat were lost.",
        "Not all NVTX events might have been collected.",
    ]


@pytest.mark.parametrize("form", ["html", "json", "csv", "text"])
def test_no_output_names_a_folder(tmp_path, form):
    whole = (ROOT / "tests/stored/trace-1.json").read_bytes()
    (tmp_path / "torch_nvtx-1.json").write_bytes(whole[:-200])
    (tmp_path / "torch_nvtx-2.json").touch()
    result = report.read(tmp_path)
    assert [note for note in result.notes if "torch_nvtx-" in note] != []
    assert str(tmp_path) not in (str(result) if form == "text" else report.render(result, form))
