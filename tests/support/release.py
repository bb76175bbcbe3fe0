"""Describes what a release promises, so that later code can be held against it.

To pin a new release, run this on it with the release's number: python -m support.release 2
The stored functions hold their source's path, so do that in a folder whose name may be public.
"""

import argparse
import csv
import importlib
import inspect
import io
import json
import pickle
import sys

import cloudpickle
import torch
from torch import nn

import torch_nvtx
from support import ROOT
from torch_nvtx import cli, report

STORED = ROOT / "tests/stored"
PYTHON = "{}.{}".format(*sys.version_info)
MODULES = ["", ".report", ".integrations.lightning", ".integrations.transformers"]


def public_objects():
    modules = (importlib.import_module(f"torch_nvtx{name}") for name in MODULES)
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}


def _parameters(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # an exception class, or an object that is not called
        return []
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters
    ]


def calls():
    """The name, kind and default of each parameter of each public call."""
    found = public_objects()
    handle, stepper = torch_nvtx.instrument(nn.Identity()), torch_nvtx.Stepper()
    with handle, stepper, torch_nvtx.steps([]) as loop:
        found |= {
            "instrument().remove": handle.remove,
            "Stepper.step": stepper.step,
            "Stepper.close": stepper.close,
            "steps().close": loop.close,
            "REGISTRY.add": torch_nvtx.REGISTRY.add,
            "Diff.regressions": report.Diff.regressions,
        }
    return {name: _parameters(value) for name, value in found.items()}


def flags():
    """The choices of each flag of each command."""
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {flag}": list(action.choices or [])
        for command, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings
    }


def _results():
    result = report.read(STORED / "trace-1.json")
    result.rows[0].forward.kernels.append(report.Kernel("kernel", 1, 2))
    return {"report": result, "diff": report.diff(result, result)}


def _keys(value, path):
    if isinstance(value, list):
        return {key for item in value for key in _keys(item, path)}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in _keys(item, f"{path}.{name}")}
    return set() if value is None else {path}


def json_keys():
    found = (_keys(json.loads(report.render(r, "json")), name) for name, r in _results().items())
    return sorted(set().union(*found))


def csv_columns():
    return {
        name: next(csv.reader(io.StringIO(report.render(result, "csv"))))
        for name, result in _results().items()
    }


def picklable_objects():
    """One of everything that pickles."""
    public = public_objects()
    _, context = torch_nvtx.start(torch.ones(1), "region", enabled=False)
    handle = pickle.loads(b"ctorch_nvtx._instrument\n_NOTHING_TO_REMOVE\n.")
    with torch_nvtx.Stepper("mine", 1, 2) as stepper, torch_nvtx.steps("ab", 1, 2, "loop") as loop:
        pass
    lightning, transformers = (public[f"torch_nvtx{m}.NvtxCallback"] for m in MODULES[2:])
    return {
        "public": {name: value for name, value in public.items() if callable(value)},
        "model": torch_nvtx.NvtxModule(nn.Sequential(nn.Linear(4, 4)), "net"),
        "range": torch_nvtx.range("block", domain="mine", color="red", grad_message="back"),
        "annotate": torch_nvtx.annotate(),
        "trace": torch_nvtx.trace("traced"),
        "start": torch_nvtx.NvtxStart("region"),
        "end": torch_nvtx.NvtxEnd(),
        "context": context,
        "handle": handle,
        "stepper": stepper,
        "steps": loop,
        "emit_nvtx": torch_nvtx.emit_nvtx(ops=False),
        "lightning": lightning(1, 2, name="net", include=[nn.Linear, "a*"]),
        "transformers": transformers(1, 2, layers=False),
        "error": report.Error("cause"),
        **_results(),
    }


def _decorated_functions():
    """cloudpickle stores local functions as bytecode, with all that they refer to."""

    @torch_nvtx.annotate("function")
    def function():
        return 1

    @torch_nvtx.trace("traced")
    def traced():
        return 2

    @torch_nvtx.annotate("generator")
    def generator():
        yield 3

    @torch_nvtx.annotate("stream")
    async def stream():
        yield 4

    return function, traced, generator, stream


if __name__ == "__main__":
    number = sys.argv[1]
    parts = {part.__name__: part() for part in (calls, flags, json_keys, csv_columns)}
    entries = (f'"{name}": {json.dumps(part)}' for name, part in parts.items())
    (STORED / f"surface-{number}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
    (STORED / f"objects-{number}.pickle").write_bytes(pickle.dumps(picklable_objects(), 4))
    functions = cloudpickle.dumps(_decorated_functions())
    (STORED / f"functions-{number}-python{PYTHON}.pickle").write_bytes(functions)
