"""Properties of models whose modules override what they may, and are changed while annotated."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

import torch_nvtx
from support.isolation import isolated
from support.models import inputs
from torch_nvtx._layers import modules
from torch_nvtx._steps import calls as step_calls

_isolated = pytest.fixture(autouse=True)(isolated)
PROPERTY = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

OVERRIDES = ["__getattr__", "__getattribute__", "__eq__", "__hash__", "__bool__", "__len__"]
OVERRIDES += ["__iter__", "__repr__", "parameters", "children", "modules", "named_modules"]
ODD_CHILDREN = {"none": None, "function": print, 7: nn.Tanh(), (1, 2): nn.Tanh(), "class": nn.Tanh}

SHAPES = st.recursive(
    st.tuples(st.sets(st.sampled_from(OVERRIDES)), st.booleans(), st.just([])),
    lambda inner: st.tuples(
        st.sets(st.sampled_from(OVERRIDES)), st.booleans(), st.lists(inner, max_size=3)
    ),
    max_leaves=6,
)


def attributes(module):
    return object.__getattribute__(module, "__dict__")


class Chain(nn.Module):
    def forward(self, x):
        for key, child in list(attributes(self)["_modules"].items()):
            if isinstance(key, str) and key.startswith("layer"):
                x = child(x)
        return x.sin()


def build(shape, calls, name="m"):
    """The model and its layers' names. Each call of an override is noted in `calls`."""
    overrides, has_odd_children, inner = shape

    def override(method):
        def noted(self, *args):
            calls.append((method, *(arg for arg in args if type(arg) is str)))
            if method == "__getattribute__":
                return object.__getattribute__(self, *args)
            raise AttributeError(method)

        noted.__code__ = noted.__code__.replace(co_name=method)
        return noted

    module, names = Chain(), [name]
    children = attributes(module)["_modules"]
    for index, part in enumerate(inner):
        children[f"layer{index}"], below = build(part, calls, f"{name}.layer{index}")
        names += below
    if has_odd_children:
        children.update(ODD_CHILDREN, itself=module)
    module.__class__ = type("m", (Chain,), {method: override(method) for method in overrides})
    return module, names


@PROPERTY
@given(SHAPES, st.sampled_from(["emit_nvtx", "instrument", "NvtxModule"]))
def test_no_override_is_called_and_every_layer_has_its_range(record, shape, way):
    runs = []
    for is_annotated in (False, True):
        model, names = build(shape, calls := [])
        calls.clear()
        with (
            record() as trace,
            torch_nvtx.emit_nvtx(is_annotated and way == "emit_nvtx", ops=False),
        ):
            if is_annotated and way != "emit_nvtx":
                getattr(torch_nvtx, way)(model)
            if is_annotated:
                step_calls.is_model(model)
                step_calls.describe(model, (), {})
            model(inputs(grad=True)).sum().backward()
        attributes(model)["_modules"].clear()  # it may hold itself, and keep its name taken
        # Under a profiler, nn.Module.__call__ itself reads the slot a second time.
        runs.append([call for call in calls if call[1:] != ("_compiled_call_impl",)])
    assert runs[1] == runs[0]
    assert trace.names("Forward") == names
    assert sorted(trace.names("Gradient")) == sorted(names)


def paths(module, path="m"):
    yield module, path
    for key, child in module._modules.items():
        yield from paths(child, f"{path}.{key}")


EDITS = st.tuples(
    st.sampled_from(["new", "subtree", "share", "move", "call"]),
    st.integers(0, 20),
    st.integers(0, 20),
    st.sampled_from(["layer0", "layer1", "layer2"]),
)


@PROPERTY
@given(st.lists(EDITS, max_size=12))
def test_after_any_edits_each_layer_is_named_by_a_path_that_leads_to_it(record, edits):
    model, called = Chain(), []
    with torch_nvtx.instrument(model, "m"):
        for edit, first, second, key in edits:
            found = [module for module, _ in paths(model)]
            parent, other = found[first % len(found)], found[second % len(found)]
            if edit == "call":
                model(inputs())
            elif edit in ("new", "subtree"):
                child = Chain()
                if edit == "subtree":
                    child.layer0 = Chain()
                setattr(parent, key, child)
            elif all(below is not parent for below, _ in paths(other)):
                for holder in found if edit == "move" else ():
                    for old in [name for name, child in holder._modules.items() if child is other]:
                        delattr(holder, old)
                setattr(parent, key, other)
        for module in model.modules():
            module.register_forward_pre_hook(lambda module, _: called.append(module))
        with record() as trace:
            model(inputs())
    named = zip(called, trace.names("Forward"), strict=True)
    assert [pair for pair in named if pair not in list(paths(model))] == []


@pytest.mark.parametrize("is_kept", [False, True], ids=["dropped", "assigned"])
def test_a_module_made_in_forward_costs_the_same_in_a_model_of_any_size(
    record, monkeypatch, is_kept
):
    class Block(nn.Linear):
        def forward(self, x):
            activation = nn.Tanh()
            if is_kept:
                self.activation = activation
            return activation(x)

    reads, read = [], modules.attributes
    monkeypatch.setattr(modules, "attributes", lambda module: (reads.append(1), read(module))[1])
    per_block = []
    for size in (10, 100):
        model = nn.Sequential(*(Block(1, 1) for _ in range(size)))
        with torch_nvtx.emit_nvtx(ops=False):
            model(inputs()), model(inputs())
            reads.clear()
            with record() as trace:
                model(inputs())
        per_block.append(len(reads) / size)
        assert trace.names("Forward")[4] == ("Sequential.1.activation" if is_kept else "Tanh")
    assert per_block[1] == per_block[0]
