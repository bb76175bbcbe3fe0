"""A prediction equals a second run, and what cannot be predicted is not."""

import json
import random
from contextlib import nullcontext

import pytest

from support import stream_programs
from support.reports import named, noted
from support.stream_programs import STEPS, Machine
from torch_nvtx import cli, report

FORK_AND_JOIN = {
    "Side_0": [("record", 0, 7), ("stream_wait", 0, 20), ("launch", 5000, 20)],
    "Main_0": [("launch", 8000, 7, "gemm")],
    "Join_0": [("record", 1, 20), ("stream_wait", 1, 7), ("launch", 10), ("sync_stream",)],
}
COSTLY_SYNC = {"Net_0": [("launch", 8000), ("sync_stream",), ("cpu", 5000)]}


def near(microseconds):
    return pytest.approx(1000 * microseconds, rel=0.01)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_runs_as_predicted(tmp_path, path, seed):
    generator = random.Random(seed)
    layers = stream_programs.random_layers(generator)
    faster = {name: generator.choice([0.5, 2, 10]) for name in generator.sample([*layers], 2)}
    without = ["syncs"] * (seed % 3 == 0)
    before = stream_programs.run(path, layers)
    after = stream_programs.run(tmp_path / "after.json", layers, faster, not without)
    found = report.what_if(path, faster=faster, without=without)
    assert [found.measured_ns, found.replayed_ns] == [near(before)] * 2
    assert found.predicted_ns == near(after)
    assert sum(parts_of(found.critical_path)) == pytest.approx(found.predicted_ns, abs=4)


def parts_of(critical):
    return critical.cpu_ns, critical.compute_ns, critical.comm_ns, critical.waiting_ns


@pytest.mark.parametrize(
    ("name", "after"), [("Side_0", 8000), ("Main_0", 5000), ("matmul", 5000), ("*_0", 2000)]
)
def test_hidden_work_gains_nothing_and_comes_out(path, name, after):
    stream_programs.run(path, FORK_AND_JOIN)
    found = report.what_if(path, faster={name: 4})
    assert (found.predicted_ns, found.bound) == (pytest.approx(1000 * after, abs=60_000), "compute")


def test_hidden_work_is_off_the_critical_path(path):
    stream_programs.run(path, FORK_AND_JOIN)
    result = report.read(path)
    side, main = (named(result, name).critical_ns / STEPS for name in ("Side_0", "Main_0"))
    assert (side < 20_000, main) == (True, near(8000))
    (rank,) = result.ranks
    assert sum(parts_of(rank.critical_path)) == rank.wall_ns
    tops = sum(row.critical_ns for row in result.rows if row.parent is None)
    assert tops == pytest.approx(rank.wall_ns, rel=0.001)
    assert "Critical" in str(result)


def test_the_answer_is_last_and_a_diff_holds_it_to_its_word(tmp_path, path):
    stream_programs.run(path, COSTLY_SYNC)
    after = stream_programs.run(tmp_path / "after.json", COSTLY_SYNC, has_syncs=False)
    before = report.read(path)
    assert (before.findings[0].code, before.findings[0].step_after_ns) == ("host_sync", near(after))
    assert "Critical" not in str(before)
    assert " ".join(str(before).split()).endswith(before.findings[-1].text)
    change = report.diff(before, report.read(tmp_path / "after.json"))
    assert (change.predicted.predicted_ns, change.predicted.after_ns) == (near(after), near(after))
    assert noted(change, "100% of that gain")


def test_a_large_cost_that_is_hidden_is_no_finding(path):
    hidden = FORK_AND_JOIN | {
        "Side_0": [*FORK_AND_JOIN["Side_0"][:2], ("launch", 7000, 20, "sgemm")]
    }
    stream_programs.run(path, hidden)
    result = report.read(path)
    assert named(result, "Side_0").forward.gpu_own_float32_ns == 7_000_000 * STEPS
    assert result.findings == []


@pytest.mark.parametrize("shows_the_cpu", [False, True])
def test_a_cost_behind_a_cpu_of_which_nothing_is_known_has_no_prediction(path, shows_the_cpu):
    machine = Machine()
    with machine.step(0), machine.module("Net_0") if shows_the_cpu else nullcontext():
        machine.launch(6000, name="sgemm"), machine.cpu(6100)
    path.write_text(machine.text())
    found = [(each.code, each.step_after_ns) for each in report.read(path).findings]
    assert found == ([] if shows_the_cpu else [("full_precision", None)])


def test_one_step_that_finds_the_gpu_idle_does_not_make_a_job_launch_bound(path):
    stream_programs.run(path, {"Net_0": [("cpu", 300), ("launch", 10)] * 20 + [("launch", 30_000)]})
    (rank,) = (result := report.read(path)).ranks
    assert (rank.gpu_idle_ns > 0.04 * rank.wall_ns, result.findings) == (True, [])


def test_a_launch_into_a_full_queue_is_a_wait(path):
    machine = Machine()
    for step in range(STEPS):
        with machine.step(step), machine.module("Net_0"):
            machine.launch(9000)
            room = machine._free[7]
            machine.launch(500), machine.launch(500)
            machine.events[-2]["dur"] += room + 5 - machine.now
            machine.now = room + 5
    path.write_text(machine.text())
    assert report.what_if(path, faster={"other": 10}).predicted_ns < 1_100_000


@pytest.mark.parametrize(("silence", "after"), [(30_020, 3000), (31_000, 31_000)])
def test_a_wait_that_the_profiler_left_out_is_told_from_the_cpus_work(path, silence, after):
    layers = {"Net_0": [("launch", 30_000), ("cpu", silence), ("launch", 10)]}
    stream_programs.run(path, layers)
    found = report.what_if(path, faster={"other": 10})
    assert found.predicted_ns == pytest.approx(1000 * after, rel=0.02)


@pytest.mark.parametrize(("kernel", "after"), [("ncclKernel_AllReduce", 0), ("kernel", 90_000)])
def test_a_long_call_within_a_collective_is_held_up_by_it(path, kernel, after):
    machine = Machine()
    for step in range(STEPS):
        with machine.step(step):
            machine.launch(90_000, name=kernel), machine.cpu(100)
            machine._call("cudaMalloc", machine.now + 50_000), machine.sync_stream()
    path.write_text(machine.text())
    found = report.what_if(path, without="comm")
    assert found.predicted_ns == pytest.approx(1000 * after, abs=200_000)


def test_what_the_replay_cannot_explain_it_does_not_predict(path):
    machine = Machine()
    for step in range(STEPS):
        with machine.step(step), machine.module("Net_0"):
            machine._free[7] = machine.now + 50_000  # as if another process had the GPU
            machine.launch(1000), machine.sync_stream(), machine.cpu(20_000)
    path.write_text(machine.text())
    found = report.what_if(path, without="syncs")
    assert (found.measured_ns, found.predicted_ns) == (near(71_000), None)
    assert noted(found, "Nothing is predicted")
    assert {finding.step_after_ns for finding in report.read(path).findings} == {None}


def test_the_command(path, capsys):
    stream_programs.run(path, COSTLY_SYNC)
    words = ["what-if", str(path), "--without", "syncs", "--faster", "other=4"]
    assert cli.main([*words, "--format", "json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["measured_ns"], found["predicted_ns"]) == (near(13_000), near(5000))
    assert cli.main(words) == 0
    assert "bound by the CPU's work" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--faster Nett_0=2", "'Net_0'"),
        ("--faster attention=2", "matches 'attention'"),
        ("--faster Net_0=2 --faster Net_0=3", "twice"),
        *((f"--faster Net_0{end}", "factor above 0") for end in ("", "=0", "=-1", "=nan", "=1,5")),
        ("--without sync", "invalid choice"),
    ],
)
def test_a_wrong_request_is_refused(path, capsys, words, message):
    stream_programs.run(path, COSTLY_SYNC)
    try:
        code = cli.main(["what-if", str(path), *words.split()])
    except SystemExit as error:
        code = error.code
    assert code == 2
    assert message in capsys.readouterr().err


def test_a_stored_report_keeps_its_predictions_and_makes_no_more(tmp_path, path):
    stream_programs.run(path, COSTLY_SYNC)
    (stored := tmp_path / "report.json").write_text(report.render(report.read(path), "json"))
    assert report.read(stored).findings == report.read(path).findings
    with pytest.raises(report.Error, match="A JSON report holds none"):
        report.what_if(stored, without="syncs")
    with pytest.raises(ValueError, match="without must be among"):
        report.what_if(path, without="sync")
