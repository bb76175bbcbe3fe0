"""Many ranks: waiting for each other, merging, and where their files are read."""

import json
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import pytest

from support import ROOT
from support.exports import Export, train, trained
from support.reports import noted
from support.torch_traces import TorchTrace
from torch_nvtx import cli, report

STEPS, TRANSFER = 6, 100


def write_ranks(folder, count, delay=lambda rank, step: 0, group=None, first=lambda rank: 0):
    """A step computes, and then meets its group. Every rank has a clock of its own."""
    generator = random.Random(1)
    usual = [generator.randrange(2000, 9000) for _ in range(STEPS)]
    group_of = group or (lambda rank: 0)
    for rank in range(count):
        trace, peers = TorchTrace(), [r for r in range(count) if group_of(r) == group_of(rank)]
        trace.now += 7_777_777 * rank
        for step in range(STEPS):
            if step == first(rank):
                trace.events.clear()
            with trace.step(step):
                with trace.module("Linear_0"):
                    trace.operator(step, usual[step] + delay(rank, step))
                wait = max(delay(peer, step) for peer in peers) - delay(rank, step)
                trace.kernel(wait + TRANSFER, "ncclDevKernel_AllReduce")
                if group:
                    trace.events[-1]["args"] |= {"Process Group Name": str(group(rank))}
                start = trace.events[-1]["ts"] + 1
                trace.add("cuda_runtime", "cudaDeviceSynchronize", start, trace.now - start, {})
        about = {"rank": rank, "world_size": count}
        (folder / f"{rank:04}.json").write_text(trace.text(distributedInfo=about))
    return sorted(folder.glob("*.json"))


def late(rank, step):
    return 3000 + 100 * step if rank == 2 else 0


def transfers(result):
    return [(rank.gpu_comm_ns - rank.comm_wait_ns) / rank.steps / 1000 for rank in result.ranks]


@pytest.mark.parametrize("first", [0, 1])
def test_a_straggler_is_named_with_the_step_that_the_others_would_take(tmp_path, first):
    (cured := tmp_path / "cured").mkdir()
    (slow := tmp_path / "slow").mkdir()
    write_ranks(cured, 4, first=lambda rank: first * (rank == 1))
    write_ranks(slow, 4, late, first=lambda rank: first * (rank == 1))
    after = pytest.approx(max(r.wall_ns / r.steps for r in report.read(cured).ranks), rel=0.02)
    result = report.read(slow)
    top = result.findings[0]
    assert (top.code, top.rank, result.rows[top.row].name) == ("straggler", 2, "Linear_0")
    assert top.step_after_ns == report.what_if(slow, without="stragglers").predicted_ns == after


@pytest.mark.parametrize("first", [0, 1, 2])
def test_waiting_is_told_from_transfer_though_a_window_begins_later(tmp_path, first):
    write_ranks(tmp_path, 4, late, first=lambda rank: first * (rank == 1))
    result = report.read(tmp_path)
    assert transfers(result) == [TRANSFER] * 4
    assert [rank.comm_wait_ns > 0 for rank in result.ranks] == [True, True, False, True]


def test_a_rank_waits_only_for_its_own_group(tmp_path):
    write_ranks(tmp_path, 4, late, group=lambda rank: rank // 2)
    waits = [rank.comm_wait_ns / 1000 for rank in report.read(tmp_path).ranks]
    assert waits == [0, 0, 0, sum(late(2, step) for step in range(STEPS))]


def test_with_no_partner_the_wait_is_unknown(tmp_path):
    paths = write_ranks(tmp_path, 2, lambda rank, step: 5000 * rank * step, group=lambda rank: rank)
    assert report.read(paths[0]).ranks[0].comm_wait_ns is None
    for path in paths:
        path.write_text(path.read_text().replace("Process Group Name", "unknown"))
    assert [rank.comm_wait_ns for rank in report.read(*paths).ranks] == [None, None]


def test_stored_reports_merge_as_if_their_profiles_were_read_together(tmp_path):
    paths = write_ranks(tmp_path, 4, late)
    parts = {tmp_path / "b.out": paths[2:], tmp_path / "a.out": paths[:2]}
    for stored, own in parts.items():
        stored.write_text(report.render(part := report.read(*own), "json"))
        assert noted(part, "Missing from this report")
    whole = report.read(*paths)
    for merged in report.read(*parts), report.read(tmp_path / "a.out", *paths[2:]):
        assert replace(merged, findings=whole.findings, notes=whole.notes) == whole
        assert merged.findings[0].code == whole.findings[0].code == "straggler"
        assert noted(merged, "predict nothing")
    with pytest.raises(report.Error, match="two of them hold rank 2"):
        report.read(*parts, paths[2])


def test_an_earlier_releases_report_merges_too(tmp_path):
    export = Export()
    train(export.process(5))
    result = report.read(
        ROOT / "tests/stored/report-1-gpu.json", export.save(tmp_path / "a.sqlite")
    )
    assert [rank.rank for rank in result.ranks] == [0, 1, 5]
    assert result.gpu_ns == sum(row.split._total for row in result.rows if row.parent is None)


def test_a_rank_with_no_gpu_work_beside_one_that_has_some(tmp_path):
    result = report.read(trained(tmp_path / "a.sqlite"), ROOT / "tests/stored/trace-1.json")
    assert sorted(rank.gpu_ns for rank in result.ranks) == [0, 19_500_000]
    assert sum(row.split._total for row in result.rows if row.parent is None) == 19_500_000


def test_many_ranks_fit_on_a_screen(tmp_path):
    export = Export()
    for rank in range(0, 60, 2):
        slow = 3 if rank == 14 else 1
        process = export.process(rank)
        train(process, 1, 200, lambda *_, slow=slow: slow, name="model.block{}x")
        process.event(59, process.now, None, "never closed")
    text = str(report.read(export.save(tmp_path / "a.sqlite")))
    assert len(text.splitlines()) < 150
    assert "1 of 30 stand out" in text
    assert "\n14 " in text
    assert (text.count("never closed"), text.count("GPU ms per step, from")) == (1, 1)


@pytest.mark.spawns
def test_any_executor_reads_the_files_and_a_bad_one_is_named(tmp_path, monkeypatch):
    write_ranks(tmp_path, 3, late)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        assert report.read(tmp_path, executor=pool) == report.read(tmp_path)
        monkeypatch.chdir(tmp_path)
        (tmp_path / "bad.json").write_text("{")
        with pytest.raises(report.Error, match=r"bad\.json: it is cut short"):
            report.read(".", executor=pool)


@pytest.mark.spawns
def test_the_command_reads_on_processes_or_on_dask(tmp_path, capsys, monkeypatch):
    # One of the examples has the name of Dask's package.
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each != str(ROOT / "examples")])
    from distributed import LocalCluster

    write_ranks(tmp_path, 8, late)
    expected = json.loads(report.render(report.read(tmp_path), "json"))
    place = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=2, **place, **quiet) as cluster:
        for flags in ([], ["--scheduler", cluster.scheduler_address]):
            assert cli.main(["report", str(tmp_path), "--format", "json", *flags]) == 0
            assert json.loads(capsys.readouterr().out) == expected
    assert cli.main(["report", str(tmp_path), "--scheduler", "nonsense://here"]) == 2
    assert "no Dask scheduler answers" in capsys.readouterr().err
