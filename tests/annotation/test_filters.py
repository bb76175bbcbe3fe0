"""What a report still knows of the layers that a filter leaves out."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_nvtx
from support.injection import as_command
from support.reports import assert_adds_up, named


class Net(nn.Module):
    def __init__(self, is_reentrant=False):
        super().__init__()
        self.is_reentrant = is_reentrant
        self.blocks = nn.ModuleList(nn.Sequential(nn.Tanh(), nn.Linear(4, 4)) for _ in range(2))

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=self.is_reentrant)
        return x


def run(model):
    model(torch.ones(4, requires_grad=True)).sum().backward()


def test_a_container_is_no_level_of_depth(record):
    with record() as trace, torch_nvtx.instrument(model := Net(), max_depth=1):
        run(model)
    assert trace.names("Forward") == ["Net", "Net.blocks.0", "Net.blocks.1"]


def test_a_recompute_takes_the_name_of_the_nearest_layer_with_a_range(record):
    with record() as trace, torch_nvtx.instrument(model := Net(), max_depth=0):
        run(model)
    assert trace.names("Recompute") == ["Net", "Net"]


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize(
    "choice", [{"max_depth": 0}, {"include": ["Linear"]}, {"exclude": ["*.0"]}]
)
def test_a_recompute_is_no_backward_and_no_further_call(tmp_path, choice, is_reentrant):
    with as_command(tmp_path, **choice) as done:
        run(Net(is_reentrant))
    assert_adds_up(result := done.report)
    model = named(result, "Net")
    assert (result.rows[model.parent].domain, model.recompute.calls) == ("torch_nvtx", 0)
    assert 0 < model.recompute.cpu_own_ns <= named(result, "step").split.recompute_ns
    assert {row.forward.calls for row in result.rows if row.forward} == {1}
