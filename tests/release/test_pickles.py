"""What users pickled with a release still loads, and still works."""

import asyncio
import io
import json
import pickle

import pytest
import torch

import torch_nvtx
from support import processes, release
from support.models import inputs
from torch_nvtx import report

OBJECTS = release.STORED / "objects-1.pickle"
FUNCTIONS = release.STORED / f"functions-1-python{release.PYTHON}.pickle"


def stored():
    return pickle.loads(OBJECTS.read_bytes())


def our_names_in(data):
    found = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Noting(io.BytesIO(data)).load()
    return {name for name in found if name.startswith("torch_nvtx")}


def test_public_functions_and_classes_load_as_themselves():
    current = release.public_objects()
    assert [name for name, value in stored()["public"].items() if value is not current[name]] == []


def test_annotations_give_their_ranges(record):
    loaded = stored()
    with record() as trace:
        with loaded["range"], loaded["handle"]:
            y = loaded["end"](*loaded["start"](loaded["model"](inputs())))
        y = torch_nvtx.end(loaded["trace"](torch.sin)(y), loaded["context"])
        with loaded["emit_nvtx"]:
            y = loaded["annotate"](sum)(torch.nn.Tanh()(y))
        y.sum().backward()
    forward = [event.name for event in trace.ranges() if event.domain != "Gradient"]
    assert forward == ["block", "net", "net.0", "region", "traced", "Tanh", "sum"]
    assert trace.one("mine", "block").details["color"] == 0xFFFF0000
    assert "back" in trace.names("Gradient")


def test_loops_give_their_steps(record):
    loaded = stored()
    with record() as trace, loaded["steps"] as loop, loaded["stepper"] as stepper:
        assert list(loop) == ["a", "b"]
        stepper.step()
    assert [name for name in trace.names("torch_nvtx") if name != "data"] == [
        "loop",
        "capture",
        "loop",
        "mine",
    ]


@pytest.mark.parametrize("name", ["lightning", "transformers"])
def test_callbacks_keep_their_arguments(name):
    assert vars(stored()[name]) == vars(release.picklable_objects()[name])


def test_results_keep_their_figures():
    loaded, current = stored(), release.picklable_objects()
    stored_report, report_now = (
        json.loads(report.render(o["report"], "json")) for o in (loaded, current)
    )
    assert stored_report["rows"] == [row | {"critical_ns": None} for row in report_now["rows"]]
    assert "2 steps" in report.render(loaded["report"])
    assert report.diff(loaded["report"], current["report"]).regressions(0) == []
    assert (len(loaded["diff"].changes), loaded["diff"].changes[0].kind) == (9, "step")
    assert "(whole step)" in report.render(loaded["diff"])
    assert (type(loaded["error"]), str(loaded["error"])) == (report.Error, "cause")


def test_new_pickles_name_no_other_private_path():
    """A path that a pickle names can never move again."""
    objects = release.picklable_objects()
    objects["public"] = {name: objects["public"][name] for name in stored()["public"]}
    added = our_names_in(pickle.dumps(objects)) - our_names_in(OBJECTS.read_bytes())
    assert [name for name in added if not name.startswith("torch_nvtx.report._model.")] == []


def test_a_process_that_has_imported_nothing_loads_them():
    processes.python("-c", f"import pickle; pickle.load(open({str(OBJECTS)!r}, 'rb'))")


if FUNCTIONS.exists():  # bytecode loads only on the Python that made it

    def test_decorated_functions_that_cloudpickle_stored(record):
        function, traced, generator, stream = pickle.loads(FUNCTIONS.read_bytes())

        async def collect():
            return [item async for item in stream()]

        with record() as trace:
            assert [function(), traced(), *generator(), *asyncio.run(collect())] == [1, 2, 3, 4]
        assert {*trace.names("")} == {"function", "traced", "generator", "stream"}
