"""What compiled code records. The models have only matmuls, so Inductor compiles no C++."""

import warnings
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache
from torch.utils.checkpoint import checkpoint

import torch_nvtx
from support.injection import as_command
from support.models import Net, assert_identical, inputs
from support.reports import named
from torch_nvtx._compiler import inductor
from torch_nvtx._compiler.state import compiler


def linear():
    return nn.Linear(4, 4, bias=False)


class Block(nn.Module):
    def __init__(self, label="block"):
        super().__init__()
        self.first, self.second, self.label = linear(), linear(), label

    def forward(self, x):
        with torch_nvtx.range(self.label):
            x = self.first(x)
        return self.second(x)


@pytest.fixture
def step(record):
    """Warm up, then return the ranges around each matmul of a step, and the whole trace."""

    def step(function):
        function(inputs(grad=True)).backward(torch.ones(3, 4))
        with record() as trace, torch_nvtx.emit_nvtx(modules=False):
            function(inputs(grad=True)).backward(torch.ones(3, 4))
        products = [e for e in trace.ranges("") if e.name.startswith("aten::mm,")]
        trace.events = [e for e in trace.events if "op_id" not in e.name]
        paths = [[f"{o.domain[:1]}:{o.name}" for o in trace.around(e)] for e in products]
        return sorted(" ".join(path) for path in paths), trace

    return step


def assert_as_in_eager_mode(step, function, **options):
    paths, trace = step(torch.compile(function, **{"fullgraph": True, **options}))
    assert paths == step(function)[0]
    forward = {event.payload for event in trace.ranges() if event.domain != "Gradient"}
    assert {event.payload for event in trace.ranges("Gradient")} <= forward
    return paths


@pytest.mark.parametrize("dynamic", [False, True])
def test_layers_and_every_kind_of_range(step, dynamic):
    kept = torch_nvtx.range("kept", grad_message="kept grad")

    @torch_nvtx.trace("traced")
    @torch_nvtx.annotate("decorated", domain="mine")
    def helper(net, x):
        return net.b(x)

    def body(net, x):
        with torch_nvtx.range("block {} {size}", 1, size=2), kept:
            x, context = torch_nvtx.start(net.a(x), "pair")
        torch_nvtx.range_push("pushed")
        x = torch_nvtx.end(helper(net, x), context)
        torch_nvtx.range_pop()
        x, context = net.begin(x)
        return net.finish(net.c(x), context)

    markers = {"begin": torch_nvtx.NvtxStart("layers"), "finish": torch_nvtx.NvtxEnd()}
    model = torch_nvtx.NvtxModule(Net(body, a=linear(), b=Block(), c=linear(), **markers))
    paths = assert_as_in_eager_mode(step, model, dynamic=dynamic)
    assert "G:Net G:pair G:traced G:decorated G:Net.b G:block G:Net.b.first" in paths


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x, n: torch_nvtx.range("{} of {:03d}", "rows", x.shape[0]), "rows of ?"),
        (
            lambda x, n: torch_nvtx.range("{0.shape} {1} {dim}", x, None, dim=(1, 2)),
            "? None (1, 2)",
        ),
        (lambda x, n: torch_nvtx.range("layer {}", n), "layer 7"),
        (lambda x, n: torch_nvtx.range("sized", payload=x.shape[0]), "sized"),
    ],
    ids=["size", "tensor", "number", "payload"],
)
def test_only_what_has_no_value_yet_is_left_out_of_a_message(record, make, message):
    @torch.compile(fullgraph=True, dynamic=True, backend="eager")
    def function(x, n):
        if n < 2:  # makes it symbolic
            return x
        with make(x, n):
            return x.sin()

    function(inputs(), 5)
    with record() as trace:
        function(inputs(), 7)
    assert trace.names("") == [message]


def test_twelve_blocks_have_twelve_names_and_one_compilation(step):
    # An older Dynamo compiles again for any string attribute that is read.
    labels = range(12) if torch.__version__ >= "2.13" else [11] * 12
    model = nn.Sequential(*(Block(f"label {index}") for index in labels))
    with torch_nvtx.instrument(model, "m"):
        eager = step(model)[0]
        before = counters["stats"]["unique_graphs"]
        for index, block in enumerate(model):
            if index % 2:
                block.compile(fullgraph=True)
            else:
                model[index] = torch.compile(block, fullgraph=True)
        assert step(model)[0] == eager
    assert counters["stats"]["unique_graphs"] == before + 1
    assert "G:m G:m.11 G:label 11 G:m.11.first" in eager


def test_annotating_after_compiling_with_filters(step):
    model = nn.Sequential(Block(), Block())
    compiled = torch.compile(lambda x: model(x), fullgraph=True)
    assert set(step(compiled)[0]) == {"", ":block", "G:block"}
    before = counters["stats"]["unique_graphs"]
    with torch_nvtx.instrument(model, "m", include="1.*"):
        assert step(compiled)[0] == step(model)[0]
    assert counters["stats"]["unique_graphs"] == before


def test_the_cache_tells_apart_graphs_that_differ_only_in_their_ranges(step):
    weight = torch.randn(4, 4)

    def around_first(x):
        with torch_nvtx.range("first"):
            x = x @ weight
        return x @ weight @ weight

    def around_all_but_the_last(x):
        with torch_nvtx.range("first"):
            x = x @ weight @ weight
        return x @ weight

    for function in (around_first, around_all_but_the_last, around_first):
        torch._dynamo.reset()
        assert_as_in_eager_mode(step, function)


def test_ranges_go_on_after_a_graph_break(step):
    def body(net, x):
        with torch_nvtx.range("split"):
            x = net.a(x)
            torch._dynamo.graph_break()
            return net.b(x)

    assert_as_in_eager_mode(
        step, torch_nvtx.NvtxModule(Net(body, a=Block(), b=Block())), fullgraph=False
    )


def test_checkpointing_around_a_compiled_block(step):
    model = torch_nvtx.NvtxModule(
        Net(lambda net, x: checkpoint(net.a, x, use_reentrant=True), a=Block())
    )
    eager = step(model)[0]
    model.a.compile(fullgraph=True)
    assert step(model)[0] == eager
    assert "G:Net R:Net.a R:Net.a.second" in eager


def test_two_forwards_keep_their_own_ids(record):
    compiled = torch.compile(torch_nvtx.NvtxModule(Block(), "m"), fullgraph=True)
    with record() as trace:
        for output in [compiled(inputs()), compiled(inputs())]:
            output.sum().backward()
    forward, backward = (
        [e.payload for e in trace.ranges(d, "m.first")] for d in ("Forward", "Gradient")
    )
    assert (len(set(forward)), backward) == (2, forward)


def test_an_error_in_a_graph_leaves_nothing_open(record):
    @torch.library.custom_op("tests::fail", mutates_args=())
    def fail(x: torch.Tensor) -> torch.Tensor:
        raise ZeroDivisionError

    fail.register_fake(torch.empty_like)
    model = torch_nvtx.NvtxModule(Net(lambda net, x: net.a(x), a=Net(lambda _, x: fail(x))))
    with record() as trace, pytest.raises(ZeroDivisionError):
        torch.compile(model, fullgraph=True)(inputs())
    assert trace.names("Forward") == ["Net", "Net.a"]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_other_backends_get_one_range_per_graph(step, backend):
    paths, _ = step(torch.compile(torch_nvtx.NvtxModule(Block(), "m"), backend=backend))
    assert set(paths) == {"F:m F:compiled forward", "G:m G:compiled forward"}


def test_a_changed_inductor_costs_the_layers_and_never_the_compilation(step, monkeypatch):
    monkeypatch.setattr(compiler, "is_broken", False)
    monkeypatch.setattr(inductor, "_origins", None)
    model, x = torch_nvtx.NvtxModule(Block(), "m"), inputs()
    with warnings.catch_warnings(record=True) as caught, fresh_cache():
        warnings.simplefilter("always")
        paths, _ = step(compiled := torch.compile(model, fullgraph=True))
    assert set(paths) == {"F:m F:compiled forward", "G:m G:compiled forward"}
    assert sum("one range per graph" in str(warning.message) for warning in caught) == 1
    assert_identical(compiled(x), model(x))


def test_a_replay_lies_in_no_layer_and_recording_counts_as_compiling(record):
    """CUDA graphs need a GPU, so an operator inside a layer stands in for Inductor's calls."""
    from torch._inductor import cudagraph_trees

    @torch.library.custom_op("tests::replay", mutates_args=())
    def replay(x: torch.Tensor) -> torch.Tensor:
        graph = Mock(replay=lambda: torch_nvtx.mark("replay"))
        cudagraph_trees.CUDAGraphNode.run_graph(
            Mock(graph=graph, **{"wrapped_function.kernel_free_cudagraph": False})
        )
        return x.clone()

    replay.register_fake(torch.empty_like)
    model = Net(lambda net, x: net.b(net.a(x)), a=linear(), b=Net(lambda _, x: replay(x)))
    with record() as trace, torch_nvtx.instrument(model), torch.no_grad():
        torch.compile(model, fullgraph=True)(inputs())
    assert trace.path(trace.one("", "replay")) == ["Net"]

    before = compiler.compilations
    with pytest.raises(TypeError):
        cudagraph_trees.CUDAGraphTreeManager.record_function()
    assert (compiler.compilations, compiler.is_broken) == (before + 1, False)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(64, 32), nn.Linear(32, 64, bias=False)
        self.head.weight = self.words.weight

    def forward(self, x):
        return self.head(self.words(x))


def test_a_product_that_an_addition_is_folded_into_stays_in_its_layer(tmp_path):
    """The two gradients of a tied weight are added up by the head's last product."""
    with as_command(tmp_path, flops=True, skip=1) as run:
        model = torch.compile(Tied())
        for _ in range(2):
            model(torch.arange(16)).sum().backward()
    head = named(run.report, "Tied.head")
    assert head.backward.flops == 2 * head.forward.flops > 0
