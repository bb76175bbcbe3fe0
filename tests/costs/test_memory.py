import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_nvtx
from support import processes
from support.reports import named, noted
from torch_nvtx import report

MIB = 1 << 20


class Chain(nn.Module):
    def forward(self, x):
        return x.sin().sin().sin()


class Saver(Chain):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


class Spike(nn.Module):
    count = 16 * MIB

    def forward(self, x):
        return x + torch.ones(self.count).sum()


class Job:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(256, 1024, bias=False), Chain(), Saver(), Spike())
        self.optimizer, self.x = torch.optim.Adam(self.model.parameters()), torch.ones(256, 256)

    def train(self, steps=1):
        for _ in range(steps):
            self.model(self.x).sum().backward()
            self.optimizer.step()


def in_mib(*amounts):
    return [round(amount / MIB, 1) for amount in amounts]


def test_what_each_layer_keeps_and_who_holds_the_peak():
    job = Job()
    job.train()
    with torch_nvtx.profile(memory=True) as run:
        job.train(2)
    rows, (rank,) = [named(run.report, f"Sequential.{i}") for i in range(4)], run.report.ranks
    assert in_mib(*(row.forward.memory_kept_bytes / 2 for row in rows)) == [1, 3, 1, 1]
    assert in_mib(*(row.forward.memory_peak_bytes for row in rows)) == [1, 3, 2, 64]
    assert in_mib(*(row.memory_at_peak_bytes for row in rows)) == [1, 3, 1, 64]
    holders = rank.memory_at_peak
    assert in_mib(holders.parameters, holders.gradients, holders.optimizer, holders.other) == [
        1,
        1,
        2,
        69,
    ]
    assert max(rank.memory_timeline, key=lambda point: point[1])[1:] == [
        rank.memory_peak_bytes,
        rows[3].id,
    ]
    assert [(f.code, f.row) for f in run.report.findings if f.code == "memory_peak"] == [
        ("memory_peak", rows[3].id)
    ]
    assert "Memory at its peak: 73.0 MiB" in str(run.report)


def test_gradients_from_before_count_only_while_they_live():
    job = Job()
    job.model[3].count = 1
    job.train()
    with torch_nvtx.instrument(job.model), torch_nvtx.profile(memory=True) as run:
        for _ in range(2):
            job.optimizer.zero_grad()
            job.train()
    assert in_mib(run.report.ranks[0].memory_timeline[-1][1]) == [4]
    assert "memory_peak" not in {finding.code for finding in run.report.findings}


@pytest.mark.parametrize("good_steps", [0, 2])
def test_running_out_of_memory_shows_that_moment(good_steps):
    job = Job()
    with torch_nvtx.profile(memory=True) as run:
        job.train(good_steps)
        job.model[3].count = 2**58
        with pytest.raises(RuntimeError, match="allocate"):
            job.train()
    (rank,), finding = run.report.ranks, run.report.findings[0]
    assert (rank.steps, rank.memory_refused_bytes) == (good_steps, 2**60)
    assert (finding.code, finding.row) == ("memory_peak", named(run.report, "Sequential.3").id)
    assert in_mib(named(run.report, "Sequential.1").memory_at_peak_bytes) == [3]
    assert "Memory when it ran out" in str(run.report)


def test_the_programs_own_profiler_keeps_its_memory_events(recorder):
    text = """
        import torch
        model = torch.nn.Linear(4, 4)
        model(torch.ones(4))
        with torch.profiler.profile(profile_memory=True) as theirs:
            model(torch.ones(4))
        assert any(event.cpu_memory_usage for event in theirs.events())
    """
    result = report.read(
        recorder.profile("--memory", "python", processes.script(recorder.folder, text))
    )
    assert (result.ranks[0].memory_peak_bytes, noted(result, "Memory is left out")) == (None, True)


def test_no_tensor_lives_longer():
    layer = nn.Linear(4, 4)
    with torch_nvtx.profile(flops=True, memory=True):
        x = torch.ones(4, 4)
        (y := layer(x)).sum().backward()
        references = [weakref.ref(each.untyped_storage()) for each in (x, y, layer.weight.grad)]
        del x, y
        layer.zero_grad()
        assert [reference() for reference in references] == [None] * 3


def test_buffers_count_towards_the_peak():
    model = nn.Linear(4, 4)
    model.register_buffer("table", torch.zeros(MIB))
    with torch_nvtx.profile(memory=True) as run:
        model(torch.ones(4))
    assert run.report.ranks[0].memory_peak_bytes // MIB == 4


def test_gradients_are_read_only_by_the_thread_that_sets_them(monkeypatch):
    ours, theirs, seen = nn.Linear(4, 4), nn.Linear(4, 4), set()
    watched = property(lambda weight: seen.add((id(weight), threading.get_ident())))
    with torch_nvtx.profile(memory=True), ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(nn.Parameter, "grad", watched, raising=False)
        pool.submit(lambda: theirs(torch.ones(4)).sum().backward()).result()
        ours(torch.ones(4)).sum().backward()
        threads = {ours: threading.get_ident(), theirs: pool.submit(threading.get_ident).result()}
    assert seen == {(id(w), thread) for m, thread in threads.items() for w in m.parameters()}


def test_small_records_do_not_pin_the_heap(tmp_path):
    text = """
        import resource, torch, torch_nvtx
        from torch import nn
        model = nn.Sequential(*(each for _ in range(12) for each in (nn.Linear(64, 64), nn.ReLU())))
        def train(steps):
            for _ in range(steps): model(torch.ones(4096, 64)).sum().backward()
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
        train(10)
        with torch_nvtx.profile(flops=True, memory=True): train(50)
    """
    plain, profiled = map(int, processes.python(processes.script(tmp_path, text)).stdout.split())
    assert profiled - plain < 75
