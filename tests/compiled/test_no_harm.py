"""Annotated code runs unchanged under everything that traces it."""

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter, CompileCounterWithBackend

import torch_nvtx
from support import UNPROFILED, processes
from support.models import assert_identical, gradients, inputs, plain_stack


class Annotated(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = plain_stack()
        self.begin, self.finish = torch_nvtx.NvtxStart("layers"), torch_nvtx.NvtxEnd()
        self.kept = torch_nvtx.range("kept")

    @torch_nvtx.annotate()
    def forward(self, x):
        torch_nvtx.range_push("pushed")
        with torch_nvtx.range("block {}", 1, color="red"), self.kept:
            x, context = self.begin(x.cos())
            x = self.finish(self.layers(x), context)
        torch_nvtx.mark("mark")
        torch_nvtx.range_end(torch_nvtx.range_start("started"))
        torch_nvtx.range_pop()
        x, context = torch_nvtx.start(x, "pair")
        return torch_nvtx.end(self.traced(x), context)

    @torch_nvtx.trace("traced")
    def traced(self, x):
        return x.sin()


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_fullgraph_compiles_once(record, dynamic, backend):
    model, x = torch_nvtx.NvtxModule(Annotated()), inputs()
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(model, fullgraph=True, backend=counter, dynamic=dynamic)
    with record():
        outputs = [compiled(x) for _ in range(3)]
        outputs[0].sum().backward()
    assert counter.frame_count == 1
    assert counter.op_count == 5
    expected = torch.compile(
        lambda x: model.layers(x.cos()).sin(), backend=backend, dynamic=dynamic
    )
    assert_identical(outputs[0], expected(x))


def test_compiled_autograd(record):
    model, x = torch_nvtx.NvtxModule(Annotated()), inputs()
    torch.compile(model, backend="aot_eager")(x).sum().backward()
    expected, counter = gradients(model), CompileCounterWithBackend("aot_eager")
    compiler = torch.compile(backend=counter, fullgraph=True)
    for function in (torch.compile(model, backend="aot_eager"), model):
        for _ in range(2):
            model.zero_grad()
            with record(), torch._dynamo.compiled_autograd._enable(compiler):
                function(x).sum().backward()
            torch.testing.assert_close(gradients(model), expected)
    assert counter.frame_count == 2


def test_compiled_autograd_through_a_graph_that_has_run_with_ranges(record):
    model = torch_nvtx.NvtxModule(plain_stack())
    loss = model(inputs()).sum()
    with record():
        loss.backward(retain_graph=True)
    expected = gradients(model)
    model.zero_grad()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        loss.backward()
    torch.testing.assert_close(gradients(model), expected)


def test_the_loops_calls_add_nothing_to_a_graph(record):
    model, counter = plain_stack(), CompileCounter()
    stepper = torch_nvtx.Stepper()

    @torch.compile(backend=counter, fullgraph=True)
    def function(x):
        with torch_nvtx.capture(), torch_nvtx.emit_nvtx(), torch_nvtx.instrument(model):
            for _ in torch_nvtx.steps(range(2)):
                stepper.step()
                x = model(x)
        return x

    with record(), stepper:
        function(inputs()).sum().backward()
    assert (counter.frame_count, counter.op_count) == (1, 6)


def test_annotating_a_compiled_model_compiles_nothing_again(record):
    model, counter = plain_stack(), CompileCounter()
    model[0].register_forward_hook(lambda module, args, output: output * 2)
    compiled = torch.compile(lambda x: model(x), fullgraph=True, backend=counter)
    expected = compiled(x := inputs())
    with record(), torch_nvtx.instrument(model), torch_nvtx.emit_nvtx():
        assert_identical(compiled(x), expected)
    assert_identical(compiled(x), expected)
    assert counter.frame_count == 1


@pytest.mark.parametrize("made", ["inside", "outside"])
def test_a_graph_break_inside_a_range_leaves_nothing_open(record, made):
    kept = torch_nvtx.range("block")

    def function(x):
        with kept if made == "outside" else torch_nvtx.range("block"):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos()

    counter, x = CompileCounter(), inputs()
    with record():
        assert_identical(torch.compile(function, backend=counter)(x), x.sin().cos())
    assert counter.op_count == 2


def test_a_block_compiled_in_place_keeps_its_own_range(record):
    model = nn.Sequential(Annotated())
    with record() as trace, torch_nvtx.instrument(model, "m"):
        model[0].compile(backend="aot_eager", fullgraph=True)
        model(inputs()).sum().backward()
    assert trace.names("Forward")[:2] == trace.names("Gradient")[:2] == ["m", "m.0"]


@pytest.mark.parametrize("strict", [False, True])
def test_export_adds_no_operator(record, strict):
    model, x = torch_nvtx.NvtxModule(Annotated()), inputs()
    with record():
        program = torch.export.export(model, (x,), strict=strict)
    operators = [node.name for node in program.graph.nodes if node.op == "call_function"]
    assert operators == ["cos", "linear", "tanh", "linear_1", "sin"]


HAS_TORCHSCRIPT = hasattr(torch.jit, "script")  # torch 2.16 has none
CONVERTERS = {"fx": torch.fx.symbolic_trace}
if HAS_TORCHSCRIPT:
    CONVERTERS |= {"script": torch.jit.script, "trace": lambda m: torch.jit.trace(m, inputs())}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_an_annotated_model_converts(record, convert):
    model, x = torch_nvtx.NvtxModule(plain_stack()), inputs()
    with record():
        assert_identical(convert(model)(x), model(x))


if HAS_TORCHSCRIPT:

    @pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
    def test_a_decorated_forward_can_be_scripted():
        class Decorated(nn.Module):
            @torch_nvtx.annotate()
            def forward(self, x):
                return nn.functional.relu(x)

        assert_identical(torch.jit.script(Decorated())(x := inputs()), x.relu())


def test_the_compilers_own_graphs_are_no_layers(record):
    with record() as trace, torch_nvtx.emit_nvtx(ops=False):
        torch.compile(plain_stack(), backend="aot_eager")(inputs()).sum().backward()
    assert {event.name for event in trace.ranges()} == {"Sequential", "compiled inner"}


if not UNPROFILED:

    def test_no_harm_with_no_profiler_either():
        chosen = "-k", "(fullgraph and not inductor) or graph_break or export or loops_calls"
        command = "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, *chosen
        processes.python(*command, TORCH_NVTX_TEST_UNPROFILED=1)


def test_the_first_use_may_be_inside_compiled_code(recorder):
    trace = recorder.run_text(
        """
        import torch_nvtx
        import torch

        @torch.compile(fullgraph=True, backend="eager")
        def function(x):
            with torch_nvtx.range("inside"):
                return x.sin()

        result = function(torch.zeros(1))
        torch_nvtx.mark(str(result.item()))
        """
    )
    assert [mark.name for mark in trace.marks()] == ["0.0"]
