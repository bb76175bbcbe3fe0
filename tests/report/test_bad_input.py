import gzip
import json
import lzma
import random
import sqlite3
from contextlib import closing

import pytest

from support import ROOT, processes
from support.exports import trained
from support.reports import noted
from torch_nvtx import cli, report

TRACE = (ROOT / "tests/stored/trace-1.json").read_bytes()
REPORT = (ROOT / "tests/stored/report-1.json").read_bytes()


def foreign_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE guests (name)")


def altered(statement):
    def make(path):
        with closing(sqlite3.connect(trained(path))) as database, database:
            database.execute(statement)

    return make


def holding(content):
    return lambda path: path.write_bytes(content)


BAD = {
    "No such file": lambda path: None,
    "holds no trace": lambda path: path.mkdir(),
    "empty": holding(b""),
    "not a .nsys-rep": holding(b"\x89PNG\r\n"),
    "compressed": holding(lzma.compress(TRACE)),
    "gzipped, and cut short": holding(gzip.compress(TRACE)[:-20]),
    "200 times its size": holding(gzip.compress(b" " * 2**20) * 300),
    "not an export": foreign_database,
    "cut short or damaged": lambda path: path.write_bytes(trained(path).read_bytes()[:-5000]),
    "whole number": altered("UPDATE NVTX_EVENTS SET start = 'soon'"),
    "the limit is 50,000,000": altered("UPDATE NVTX_EVENTS SET rowid = 1e9 WHERE rowid = 1"),
    "recorded it": altered("UPDATE StringIds SET value = 'format 3' WHERE value LIKE 'class%'"),
    "neither a trace": holding(b'{"traceEvents": []}'),
    "newer torch_nvtx recorded": holding(TRACE.replace(b'"format":1', b'"format":2')),
    "not one that the recorder writes": holding(TRACE.replace(b'"ts":', b'"time":')),
    "UTF-16": holding(TRACE.decode().encode("utf-16")),
    "not valid JSON": holding(REPORT[:-20]),
    "newer torch_nvtx wrote": holding(REPORT.replace(b'"format": 1', b'"format": 3')),
    "missing required field `cpu_ns`": holding(REPORT.replace(b'"cpu_ns"', b'"cpu"')),
    "no place in the tree": holding(REPORT.replace(b'"parent": null', b'"parent": 99')),
    "takes nsys": holding(b"NVIDIA Tegra Profiler Report 1."),
}


@pytest.mark.parametrize("cause", BAD)
def test_one_line_names_the_file_and_the_cause(tmp_path, capsys, monkeypatch, cause):
    monkeypatch.delenv("TORCH_NVTX_NSYS", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    BAD[cause](path := tmp_path / "my pröfile")
    assert cli.main(["report", str(path)]) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert cause in error.partition(f"{path}: ")[2]


def test_a_real_report_whole_and_cut_short(nsys, tmp_path):
    profiler = processes.Profiler(nsys, tmp_path)
    profiler.run_text("import nvtx\nwith nvtx.annotate('hello'): pass")
    (folder := tmp_path / "été 100%p").mkdir()
    path = (tmp_path / "profile.nsys-rep").rename(folder / "my run?#1")
    content = path.read_bytes()
    assert [row.name for row in report.read(path).rows] == ["hello"]
    assert (list(folder.iterdir()), path.read_bytes()) == ([path], content)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(report.Error, match=r"my run.*damaged"):
        report.read(path)


def test_an_export_is_never_modified(tmp_path, capsys):
    (folder := tmp_path / "été 100%").mkdir()
    path = trained(tmp_path / "a.sqlite").rename(folder / "my run?#1.sqlite")
    content = path.read_bytes()
    assert cli.main(["report", str(path)]) == 0
    assert cli.main(["report", str(path), "--force", "-o", str(path)]) == 2
    assert (list(folder.iterdir()), path.read_bytes()) == ([path], content)


def test_output_is_not_overwritten_unasked(tmp_path):
    (out := tmp_path / "out.csv").write_text("precious")
    arguments = ["report", str(trained(tmp_path / "a.sqlite")), "-o", str(out)]
    assert (cli.main(arguments), out.read_text()) == (2, "precious")
    assert cli.main([*arguments, "--force"]) == 0
    assert out.read_text().startswith("rank,id,")


def test_one_empty_trace_in_a_folder_gets_a_warning(tmp_path):
    (tmp_path / "torch_nvtx-1.json").write_bytes(TRACE)
    (tmp_path / "torch_nvtx-2.json").touch()
    result = report.read(tmp_path)
    assert (result.steps, noted(result, "torch_nvtx-2.json is empty")) == (2, True)


def test_a_trace_cut_short_is_read_as_far_as_it_goes(tmp_path):
    (path := tmp_path / "cut.json").write_bytes(TRACE[: TRACE.rindex(b'"name":"model.0"')])
    result = report.read(path)
    assert (result.steps, noted(result, "cut short"), noted(result, "1 incomplete step")) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize("original", [TRACE, REPORT], ids=["trace", "report"])
def test_files_saved_again_by_an_editor(tmp_path, original):
    (clean := tmp_path / "clean.json").write_bytes(original)
    pretty = json.dumps(json.loads(original), indent=2, sort_keys=True)
    (saved := tmp_path / "saved.json").write_text(pretty, encoding="utf-8-sig", newline="\r\n")
    assert report.read(saved) == report.read(clean)


def test_a_trace_with_complete_events_and_its_keys_in_another_order(tmp_path):
    original, events, begun = json.loads(TRACE), [], {}
    for event in original.pop("traceEvents"):
        if event["ph"] == "E":
            start = begun[event["cat"]].pop()
            start.update(ph="X", dur=event["ts"] - start["ts"])
            continue
        events.append(event)
        if event["ph"] == "B":
            begun.setdefault(event["cat"], []).append(event)
    events.append({"ph": "C", "pid": 1, "name": "a counter", "ts": 0})
    saved = {"notes": "x" * 100_000, "traceEvents": events, **original}
    (path := tmp_path / "saved.json").write_text(json.dumps(saved))
    assert report.read(path) == report.read(ROOT / "tests/stored/trace-1.json")


@pytest.mark.parametrize("name", ["trace-1.json", "report-1.json"])
def test_a_file_whose_whole_numbers_were_given_points(tmp_path, name):
    original = ROOT / "tests/stored" / name
    (path := tmp_path / name).write_text(
        json.dumps(json.loads(original.read_bytes(), parse_int=float))
    )
    assert report.read(path) == report.read(original)


@pytest.mark.parametrize(("depth", "is_refused"), [(1000, False), (1001, True), (50_000, True)])
def test_the_limit_on_nesting(export, read, depth, is_refused):
    process = export.process()
    for level in range(depth):
        process.event(59, level, 10**9 - level, "deep")
    if is_refused:
        with pytest.raises(report.Error, match="limit of 1000"):
            read()
    else:
        assert report.render(read(), top=depth).count("deep") == depth


@pytest.mark.parametrize("kind", ["trace", "report", "export"])
def test_damage_at_random_gives_a_report_or_an_error(tmp_path, kind):
    original = {"trace": TRACE, "report": REPORT}.get(kind) or trained(tmp_path / "a").read_bytes()
    generator, outcomes = random.Random(0), set()
    for _ in range(400):
        content = bytearray(original)
        for _ in range(generator.choice([1, 3, 30])):
            content[generator.randrange(len(content))] = generator.choice(b'0159-e."{}[],\0\xff')
        (tmp_path / "damaged").write_bytes(content)
        try:
            outcomes.add(
                bool(report.render(report.read(tmp_path / "damaged"), "csv", view="class"))
            )
        except report.Error:
            outcomes.add(False)
    assert outcomes == {True, False}
