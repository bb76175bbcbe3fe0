import gzip
import json
import random

import pytest

from support.reports import assert_adds_up, named, noted, times
from support.torch_traces import trained
from torch_nvtx import cli, report
from torch_nvtx.report._readers import json_trace

TEXT = trained().text()


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (path := tmp_path / "trace.json").write_bytes(text.encode() if type(text) is str else text)
        return report.read(path, **options)

    return read


def test_backward_and_recompute_find_their_modules(read):
    result = read(TEXT)
    assert_adds_up(result)
    assert (result.steps, result.ranks[0].gpu_comm_ns) == (2, 10_000)
    assert times(result)["Linear_0"] == (20_000, None, 50_000)
    assert times(result)["Linear_1"] == (60_000, 60_000, 120_000)
    assert named(result, "Linear_0").module_class == "Linear"
    assert result.ranks[0].devices[0].name == "NVIDIA H100 80GB HBM3"
    assert "Linear_1" in str(result)


def test_the_callers_wait_is_not_counted_beside_the_backward(read):
    result = read(TEXT)
    own = sum(c.cpu_own_ns for r in result.rows for c in (r.forward, r.recompute, r.backward) if c)
    assert own == named(result, "step").forward.cpu_ns


def test_it_is_the_same_however_it_is_saved_or_cut_into_pieces(read, monkeypatch):
    clean = read(TEXT)
    assert read(gzip.compress(TEXT.encode())) == clean
    assert read(json.dumps(json.loads(TEXT), indent=2, sort_keys=True).encode("utf-8-sig")) == clean
    monkeypatch.setattr(json_trace, "_PIECE", 7)
    assert read(TEXT) == clean


def test_the_format_of_2021(read):
    old = json.loads(TEXT)
    names = {"cpu_op": "Operator", "user_annotation": "Operator", "cuda_runtime": "Runtime"}
    old["traceEvents"] = [
        e | {"cat": (names | {"kernel": "Kernel"}).get(e["cat"], e["cat"]), "tid": str(e["tid"])}
        for e in old["traceEvents"]
        if "evaluate_function" not in e["name"]
    ]
    assert times(read(json.dumps(old))) == times(read(TEXT))


def test_work_from_before_the_trace_and_a_last_empty_step_are_left_out(read):
    trace = trained()
    trace.add("kernel", "earlier", 1001, 2, {"correlation": 5, "device": 0, "stream": 7})
    with trace.step(2):
        pass
    result = read(trace.text())
    assert (result.steps, result.gpu_ns) == (2, read(TEXT).gpu_ns)
    assert result.ranks[0].gpu_left_out_ns == 2000
    assert read(trace.text(), whole=True).gpu_ns == result.gpu_ns + 2000


def test_a_folder_has_a_file_for_each_rank_and_a_missing_one_is_named(tmp_path):
    for rank in (0, 2):
        text = trained().text(distributedInfo={"rank": rank, "world_size": 6})
        (tmp_path / f"{rank}.pt.trace.json.gz").write_bytes(gzip.compress(text.encode()))
    result = report.read(tmp_path)
    assert [rank.rank for rank in result.ranks] == [0, 2]
    assert noted(result, "ranks 1, 3-5 of 6")


@pytest.mark.parametrize("format", ["terminal", "json", "csv", "html"])
def test_the_top_level_stays_private(read, format):
    log = ["hunter2: Exceeded max GPU buffer count"]
    result = read(trained().text(host_name="hunter2", env={"TOKEN": "hunter2"}, WARNING=log))
    assert noted(result, "buffer ran full")
    assert "hunter2" not in report.render(result, format)


BAD = {
    "events in no order": TEXT[: len(TEXT) // 2],
    "it is cut short": trained().text(host_name="hunter2")[:-2],
    "neither a trace": '{"traceEvents": [{"ph": "X", "cat": "blink", "name": "Layout", "ts": 1}]}',
    "not one that torch.profiler writes": TEXT.replace('"ts": 1001', '"ts": "hunter2"'),
    "it is damaged": TEXT.replace('"ts": 1001', '"ts": hunter2'),
}


@pytest.mark.parametrize("cause", BAD)
def test_one_line_names_the_file_and_the_cause(tmp_path, capsys, cause):
    (path := tmp_path / "t.json.gz").write_bytes(gzip.compress(BAD[cause].encode()))
    assert cli.main(["report", str(path)]) == 2
    error = capsys.readouterr().err
    assert (error.count("\n"), "hunter2" in error) == (1, False)
    assert cause in error.partition(f"{path}: ")[2]


def test_damage_at_random_gives_a_report_or_an_error(read):
    generator, outcomes = random.Random(0), set()
    for _ in range(300):
        content = bytearray(TEXT.encode())
        for _ in range(generator.choice([1, 3])):
            content[generator.randrange(len(content))] = generator.choice(b'0159-e."{}[],\0\xff')
        try:
            outcomes.add(bool(str(read(bytes(content)))))
        except report.Error:
            outcomes.add(False)
    assert outcomes == {True, False}
