"""A program that was written against a release still works: things may be added, and no more."""

import inspect
import json

import pytest

import torch_nvtx
from support import release

RELEASED = json.loads((release.STORED / "surface-1.json").read_text())


@pytest.mark.parametrize(("name", "released"), RELEASED["calls"].items(), ids=RELEASED["calls"])
def test_a_call_keeps_its_parameters(name, released):
    current = release.calls()[name]
    if name == "torch_nvtx.report.render":  # a terminal now folds blocks unless told otherwise
        released = [[*p[:2], "None"] if p[0] == "view" else p for p in released]
    positional = [parameter for parameter in released if "POSITIONAL" in parameter[1]]
    assert current[: len(positional)] == positional
    assert [parameter for parameter in released if parameter not in current] == []
    added = [parameter for parameter in current if parameter not in released]
    assert [name for name, kind, default in added if default is None and "VAR" not in kind] == []


def test_commands_keep_their_flags_and_choices():
    current = release.flags()
    assert RELEASED["flags"].keys() <= current.keys()
    assert [f for f, choices in RELEASED["flags"].items() if {*choices} - {*current[f]}] == []


def test_json_keeps_its_keys():
    assert {*RELEASED["json_keys"]} <= {*release.json_keys()}


@pytest.mark.parametrize("kind", ["report", "diff"])
def test_csv_keeps_its_columns(kind):
    assert {*RELEASED["csv_columns"][kind]} <= {*release.csv_columns()[kind]}


def test_the_source_of_a_public_class_can_be_found():
    assert inspect.getsource(torch_nvtx.NvtxModule).startswith("class NvtxModule")
