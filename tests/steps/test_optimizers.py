"""Optimizers that are hard to find, or that do not step once in a step."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.optim import SGD

import torch_nvtx
from support.isolation import stopped_session
from support.reports import named

X = torch.ones(4)


@pytest.fixture(autouse=True)
def _with_no_other_session(monkeypatch):
    monkeypatch.setattr("torch_nvtx._compiler.state.compiler.is_used", False)  # which skips a step
    with stopped_session():
        yield


def kinds(run):
    return {kind.name: kind.steps for kind in run.report.kinds}


@pytest.mark.parametrize("has_scheduler", [False, True])
def test_one_from_before_gc_freeze(has_scheduler):
    optimizer = SGD((model := nn.Linear(4, 4)).parameters(), 0.1)
    if has_scheduler:
        torch.optim.lr_scheduler.StepLR(optimizer, 1)
    gc.freeze()
    try:
        with torch_nvtx.profile() as run:
            for _ in range(3):
                [model(X).sum().backward() for _ in range(4)]
                optimizer.step()
        assert gc.get_freeze_count() > 1000
    finally:
        gc.unfreeze()
    assert (kinds(run), named(run.report, "optimizer").forward.calls) == ({"train": 3}, 3)


@pytest.mark.parametrize("sample", ["latent", "latent made before", "copy of the model"])
def test_one_for_each_sample_is_one_kind(sample):
    def make(number):
        own = copy.deepcopy(model) if "copy" in sample else model
        x = torch.ones(number + 1, 4, requires_grad=True)
        return own, x, SGD(own.parameters() if "copy" in sample else [x], 0.1)

    model, kept = nn.Linear(4, 4), []
    with torch_nvtx.profile() as run:
        samples = map(make, range(5))
        for own, x, optimizer in list(samples) if "before" in sample else samples:
            kept.append((own, optimizer))
            for _ in range(3):
                own(x).sum().backward()
                optimizer.step()
    assert kinds(run) == {"train": 15}


def test_two_equal_models_that_one_line_steps_still_take_turns():
    with torch_nvtx.profile() as run:
        models = nn.Linear(4, 4), nn.Linear(4, 4)
        for model, optimizer in [(each, SGD(each.parameters(), 0.1)) for each in models] * 3:
            model(X).sum().backward()
            optimizer.step()
    assert kinds(run) == {"train": 3, "train#2": 3}


@pytest.mark.parametrize("skip", [0, 1, 20])
@pytest.mark.parametrize("swaps_groups", [False, True])
def test_one_that_steps_once_for_each_group(skip, swaps_groups):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(12)))
    optimizer = SGD([{"params": layer.parameters()} for layer in model], 0.0)
    with torch_nvtx.profile(skip, 4) as run:
        for step in range(30):
            with torch_nvtx.range(f"at {step}"):
                model(X).sum().backward()
            for group in (groups := optimizer.param_groups):
                optimizer.param_groups = [group] if swaps_groups else groups
                optimizer.step()
            optimizer.param_groups = groups
    assert (kinds(run), named(run.report, "optimizer").forward.calls) == ({"train": 4}, 48)
    chosen = [row.name for row in run.report.rows if row.name.startswith("at ")]
    assert chosen == [f"at {step}" for step in range(skip, skip + 4)]


def test_an_optimizer_that_is_timed_alone_has_a_step_for_each_call():
    optimizer = SGD(nn.Linear(4, 4).parameters(), 0.1)
    with torch_nvtx.profile() as run:
        [optimizer.step() for _ in range(5)]
    assert kinds(run) == {"train": 5}


@pytest.mark.parametrize(
    ("batches", "choice"), [(1, (0, None)), (3, (0, None)), (1, (0, 3)), (3, (1, 3))]
)
def test_master_weights_train_from_the_first_step(batches, choice):
    model = nn.Linear(4, 4)
    masters = [weight.detach().clone().requires_grad_() for weight in model.parameters()]
    optimizer = SGD(masters, 0.1)
    with torch_nvtx.profile(*choice) as run:
        for _ in range(5 if choice[1] else 3):
            [model(X).sum().backward() for _ in range(batches)]
            optimizer.step()
    assert kinds(run) == {"train": 3}
    assert named(run.report, "Linear").backward.calls == 3 * batches
