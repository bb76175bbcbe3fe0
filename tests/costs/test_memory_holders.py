"""Memory is right or absent: odd weights and state, other threads, and tensors from before."""

import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import torch_nvtx
from support.reports import named, noted

MIB = 1 << 20


class Spike(nn.Module):
    def forward(self, x):
        return x + torch.ones(4, 1024, 1024).sum()


def job():
    """It has 4 MiB of weights, and takes 16 more for a moment."""
    return nn.Sequential(nn.Linear(1024, 1024, bias=False), Spike()), torch.ones(1, 1024)


def held(run, holder):
    return round(getattr(run.report.ranks[0].memory_at_peak, holder) / MIB)


def peak(run):
    return round(run.report.ranks[0].memory_peak_bytes / MIB)


def test_optimizer_state_in_containers_from_before_the_block():
    model, x = job()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    state = optimizer.state[model[0].weight]
    state.update(history=deque([(torch.ones(MIB),)]), more={"a": [torch.ones(MIB)]}, own=state)
    with torch_nvtx.profile(memory=True) as run:
        model(x)
    assert (held(run, "optimizer"), peak(run)) == (8, 28)


def test_optimizer_state_in_objects_and_groups():
    model, x = job()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    projector = SimpleNamespace(matrices=[torch.ones(MIB)], of=model[0].weight, model=model)
    optimizer.state[model[0].weight]["projector"] = projector
    optimizer.param_groups[0]["buffer"] = torch.ones(MIB)
    with torch_nvtx.profile(memory=True) as run:
        model(x)
    assert (held(run, "optimizer"), held(run, "parameters")) == (8, 4)


def test_sparse_gradients():
    model = nn.Sequential(nn.Embedding(4096, 256, sparse=True), Spike())
    with torch_nvtx.profile(memory=True) as run:
        for _ in range(2):
            loss = model(torch.arange(4096)).square().sum()
            model.zero_grad()
            loss.backward()
        model(torch.arange(4096)).repeat(8, 1)
    assert held(run, "gradients") == 4


class Int8(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, codes):
        return cls._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32)

    def __init__(self, codes):
        self.codes = codes

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        if operator is torch.ops.aten.detach.default:
            return Int8(args[0].codes)
        return operator(*(each.codes.float() if isinstance(each, Int8) else each for each in args))


def test_quantized_weights_in_a_subclass():
    model, x = job()
    model[0].weight = nn.Parameter(Int8(torch.ones(1024, 1024, dtype=torch.int8)), False)
    with torch_nvtx.profile(memory=True) as run:
        model(x)
    assert held(run, "parameters") == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["script", "trace", "freeze", "quantize"])
def test_weights_of_converted_models_are_named_or_unknown(form):
    model, x = job()
    model = {
        "script": lambda: torch.jit.script(model),
        "trace": lambda: torch.jit.trace(model, x),
        "freeze": lambda: torch.jit.freeze(torch.jit.script(model.eval())),
        "quantize": lambda: torch.ao.quantization.quantize_dynamic(model),
    }[form]()
    with torch_nvtx.profile(memory=True) as run:
        model(x)
    row = next(row for row in run.report.rows if row._is_layer)
    if form in ("script", "trace"):
        assert (row.parameters, held(run, "parameters")) == (MIB, 4)
    else:
        assert (row.parameters, run.report.ranks[0].memory_at_peak) == (None, None)
        assert (noted(run.report, "packed or frozen"), "Memory at" in str(run.report)) == (
            True,
        ) * 2


@pytest.mark.parametrize("keep", [nn.Module.register_buffer, setattr])
def test_a_tensor_from_before_leaves_the_level_when_it_is_freed(keep):
    model, x = job()
    keep(model, "average", torch.ones(2 * MIB))
    model.register_forward_pre_hook(lambda self, _: setattr(self, "average", self.average * 0.9))
    with torch_nvtx.profile(memory=True) as run:
        [model(x) for _ in range(3)]
    assert peak(run) == 4 + 8 + 16


@pytest.mark.parametrize("starts_before", [False, True])
def test_a_model_on_another_thread(starts_before):
    model, x = job()
    with ThreadPoolExecutor(1) as pool:
        if starts_before:
            pool.submit(int).result()
        with torch_nvtx.profile(memory=True) as run:
            list(pool.map(model, [x] * 3))
    assert (peak(run), named(run.report, "Sequential.1").forward.memory_peak_bytes // MIB) == (
        20,
        16,
    )


def test_a_pool_from_before_the_block_makes_and_frees_batches():
    model, x = job()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with torch_nvtx.profile(memory=True) as run:
            batch = []
            for _ in range(3):
                pool.submit(lambda: batch.append(torch.ones(8 * MIB))).result()
                model(x)
                pool.submit(batch.clear).result()
    assert peak(run) == 4 + 32 + 16


def test_a_block_that_another_thread_frees_leaves_the_level():
    model, x = job()
    with torch_nvtx.profile(memory=True) as run:
        for _ in range(3):
            batch = [torch.ones(8 * MIB)]
            (thread := threading.Thread(target=batch.clear)).start()
            thread.join()
            model(x)
    assert peak(run) == 4 + 32


@pytest.mark.filterwarnings("ignore")
def test_the_legacy_profiler_comes_first():
    model, x = job()
    with torch_nvtx.profile(memory=True) as run:
        model(x)
        with torch.autograd.profiler_legacy.profile() as own:
            model(x)
    assert "aten::linear" in [event.name for event in own.function_events]
    assert run.report.ranks[0].memory_peak_bytes is None


def test_a_block_that_ends_on_another_thread_leaves_nothing_behind():
    model, x = job()
    run = torch_nvtx.profile(memory=True).__enter__()
    model(x)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run.__exit__, None, None, None).result()
    with torch.profiler.profile(profile_memory=True) as own:
        model(x)
    assert max(event.cpu_memory_usage for event in own.events()) == 16 * MIB
    assert peak(run) == 20
