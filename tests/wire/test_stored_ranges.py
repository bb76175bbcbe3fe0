"""Each format of our ranges, under each profiler, is of the same job: two steps with --flops and
--memory, in which a checkpointed Linear(4, 4) runs on two samples in a range with a category."""

import pytest

from support import ROOT
from support.reports import named, times
from torch_nvtx import report


@pytest.mark.parametrize("kind", ["nsys.sqlite", "recorder.json", "torch.json"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_profile_opens_whole(version, kind):
    result = report.read(ROOT / f"tests/stored/ranges-{version}-{kind}.gz")
    assert [(kind.name, kind.steps) for kind in result.kinds] == [("train", 2)]
    assert times(result, "calls") == {
        "step": (2, None, None),
        "work": (2, None, 2),
        "Net": (2, None, 2),
        "Net.fc": (2, 2, 2),
        "backward": (2, None, None),
        "optimizer": (2, None, None),
    }
    layer = named(result, "Net.fc")
    assert (layer.module_class, layer.parameters, layer.shapes) == ("Linear", 16, [[2, 4]])
    assert (layer.forward.flops, layer.forward.bytes) == (2 * 64, 2 * (32 + 64 + 32))
    assert (named(result, "Net").source, result.ranks[0].memory_at_peak.parameters) == (
        "job.py:5",
        64,
    )
