import copy
import warnings
from collections import namedtuple

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import torch_nvtx
from support.models import Layer, Net, assert_identical, assert_probes_pair, inputs, probe, probed


def marked(function):
    def run(x):
        x, context = torch_nvtx.start(x, "region")
        return torch_nvtx.end(function(x), context)

    return run


def test_a_pair_adds_its_functions_and_shares_one_id(record):
    with record() as trace:
        x, context = torch_nvtx.start(
            probe(inputs(grad=True), "before") * 2, "region", "mine", "back"
        )
        y = torch_nvtx.end(probe(x, "inside") * 2, context)
        probe(y, "after").sum().backward()
    assert ("NvtxStart" in x.grad_fn.name(), "NvtxEnd" in y.grad_fn.name()) == (True, True)
    assert probed(trace, "backward") == {"before": [[]], "inside": [["back"]], "after": [[]]}
    assert trace.one("Gradient", "back").payload == trace.one("mine", "region").payload


def test_any_nesting_and_any_dtype(record):
    pair = namedtuple("Pair", "left right")
    weight = inputs(grad=True)
    tensors = {"a": [weight * 2, torch.arange(3)], "b": pair((weight.double().sum(),), "text")}
    with record() as trace:
        given, context = torch_nvtx.start(tensors, "region")
        result = torch_nvtx.end([given, probe(given["b"].left[0])], context)
        result[1].backward()
    assert result[0]["b"].right == "text"
    assert_identical(result[0]["a"], tensors["a"])
    assert_identical(weight.grad, torch.ones(3, 4))
    assert_probes_pair(trace)


def test_the_first_layer_needs_no_gradient_for_its_input(record):
    def body(net, x):
        x, context = net.begin(x)
        return net.finish(net.layer(x), context)

    net = Net(body, "layer", begin=torch_nvtx.NvtxStart("first"), finish=torch_nvtx.NvtxEnd())
    with record() as trace:
        copy.deepcopy(net)(inputs()).sum().backward()
    assert probed(trace, "backward") == {"probe": [["first"]]}


@pytest.mark.parametrize("changed", ["before", "given", "result"])
def test_in_place_changes_reach_every_alias(record, changed):
    def gradient(start, end):
        weight = torch.ones(2, requires_grad=True)
        before = weight * 2
        given, context = start(before, "region")
        result = end(given, context)
        {"before": before, "given": given, "result": result}[changed].mul_(3)
        (before + given + result).sum().backward()
        return weight.grad

    with record():
        found = gradient(torch_nvtx.start, torch_nvtx.end)
    assert_identical(found, gradient(lambda x, _: (x, None), lambda x, _: x))


def test_double_backward(record):
    x = inputs(grad=True).double()
    with record() as trace:
        assert torch.autograd.gradgradcheck(lambda x: marked(torch.sin)(x * 2), x)
    assert {e.payload for e in trace.ranges("Gradient")} <= {e.payload for e in trace.ranges("")}
    assert trace.ranges("Gradient")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(record, mode):
    x = inputs(grad=True) * 2
    with record() as trace, mode():
        assert_identical(marked(torch.sin)(x), x.sin())
    assert trace.names("") == ["region"]


def dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x) * 2)).tangent


def with_layout(convert, back):
    def run(function, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(back(function(convert(x))).sum(), x)

    return run


@pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)
@pytest.mark.parametrize(
    ("run", "has_backward"),
    [
        (dual, False),
        (lambda f, x: torch.func.vmap(f)(x), False),
        (lambda f, x: torch.func.jvp(f, (x,), (x,)), False),
        (lambda f, x: torch.func.grad(lambda x: f(x * 2).sum())(x), True),
        (lambda f, x: torch.func.hessian(lambda x: f(x * 2).sum())(x), True),
        (with_layout(lambda x: x.to_sparse(), lambda x: x.to_dense()), True),
        (with_layout(lambda x: torch.nested.as_nested_tensor([x, x[:1]]), lambda x: x[0]), True),
    ],
    ids=["forward-ad", "vmap", "jvp", "grad", "hessian", "sparse", "nested"],
)
def test_where_a_cpp_function_cannot_run(record, run, has_backward):
    x = inputs()
    with record() as trace:
        found = run(marked(lambda x: x * x), x)
    assert_identical(found, run(lambda x: x * x, x))
    assert trace.names("") == ["region"]
    assert bool(trace.ranges("Gradient", "region")) is has_backward


def test_pairs_may_overlap(record):
    with record() as trace:
        x, first = torch_nvtx.start(inputs(grad=True), "first")
        x, second = torch_nvtx.start(probe(x, "a"), "second")
        x = torch_nvtx.end(probe(x, "b"), first)
        torch_nvtx.end(probe(x, "c"), second).sum().backward()
    expected = {"a": [["first"]], "b": [["first", "second"]], "c": [["second"]]}
    assert probed(trace, "forward") == probed(trace, "backward") == expected
    assert_probes_pair(trace)


def test_trace_takes_several_inputs_and_outputs(record):
    @torch_nvtx.trace("both")
    def both(a, *, b, log):
        log.append("ran")
        return probe(a, "used"), probe(b, "unused")

    x, log = inputs(grad=True), []
    with record() as trace:
        both(x * 2, b=x * 3, log=log)[0].sum().backward()
    assert probed(trace, "backward") == {"used": [["both"]]}
    assert log == ["ran"]


def test_a_start_with_no_end_harms_no_other_range(record):
    with record() as trace, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with torch_nvtx.range("outer"):
            x, context = torch_nvtx.start(inputs(grad=True), "lost")
        del context
        with torch_nvtx.range("next"):
            x = probe(x)
        x.sum().backward()
    assert ["'lost'" in str(warning.message) for warning in caught] == [True]
    assert probed(trace, "forward") == probed(trace, "backward") == {"probe": [["next"]]}


def test_an_exception_between_start_and_end(record):
    def fails(x):
        raise KeyError

    net = Net(lambda net, x: marked(fails)(x))
    with record() as trace, torch_nvtx.instrument(net):
        with pytest.raises(KeyError) as kept:
            net(inputs())
        torch_nvtx.mark("after")
    assert kept.traceback  # keeps the context alive
    assert trace.path(trace.one("", "after")) == []


def test_a_marked_weight_is_cast_once_under_autocast():
    weight, x = nn.Parameter(torch.randn(4, 4)), inputs()
    with torch.profiler.profile() as profile, torch.autocast("cpu"):
        marked(lambda w: x @ w @ w)(weight)
    assert sum(event.name == "aten::_to_copy" for event in profile.events()) == 2


def test_disabled_markers_do_nothing(record):
    x = Layer()(inputs())
    with record() as trace:
        y, context = torch_nvtx.start(x, "off", enabled=False)
        assert torch_nvtx.end(y, context) is x
    assert trace.events == []


def hook_then_change_in_place(x, mark):
    y = mark(x)
    y.register_hook(lambda gradient: gradient * 5)
    return y.relu_()


def hook_after_a_use(x, mark):
    used = x * 3
    mark(x).register_hook(lambda gradient: gradient * 5)
    return used + x


def hook_then_use_the_original(x, mark):
    mark(x).register_hook(lambda gradient: gradient * 5)
    return x * 3


def change_a_slice_then_hook(x, mark):
    y = mark(x)
    y[0] *= 2
    y.register_hook(lambda gradient: gradient * 5)
    return y


def retain_then_change_in_place(x, mark):
    x.retain_grad()
    (mark(x).mul_(2) * 3).sum().backward(retain_graph=True)
    return x * x.grad


def ask_for_the_gradient_of_a_used_tensor(x, mark):
    total = (x * 3).sum() + mark(x).square().sum()
    return x * torch.autograd.grad(total, x, retain_graph=True)[0]


def change_the_base_of_a_view(x, mark):
    row = mark(x[0])
    x.mul_(3)
    return row * 2


def change_the_shape_in_place(x, mark):
    mark(x).t_()
    return x[0]


def put_the_data_aside(x, mark):
    data, x.data = x.data, torch.empty(0)
    mark(x).data = data
    return x.sin()


@pytest.mark.parametrize(
    "program",
    [
        hook_then_change_in_place,
        hook_after_a_use,
        hook_then_use_the_original,
        change_a_slice_then_hook,
        retain_then_change_in_place,
        ask_for_the_gradient_of_a_used_tensor,
        change_the_base_of_a_view,
        change_the_shape_in_place,
        put_the_data_aside,
    ],
)
def test_a_marked_tensor_acts_as_the_original(record, program):
    def gradient(mark):
        weight = torch.arange(-2.0, 4).view(2, 3).requires_grad_()
        program(weight * 2, mark).sum().backward()
        return weight.grad

    with record() as trace:
        found = gradient(marked(lambda x: x))
    assert_identical(found, gradient(lambda x: x))
    assert trace.names("") == ["region"]


OPERATORS = {
    **{name: getattr(torch, name) for name in ("exp", "tanh", "sigmoid", "relu", "sin", "cos")},
    **{name: getattr(nn.functional, name) for name in ("gelu", "silu")},
    "softmax": lambda x: x.softmax(0),
    "divide": lambda x: x / x.cos(),
    "multiply": lambda x: x @ x.T,
    "layer_norm": lambda x: nn.functional.layer_norm(x, [4]),
    "batch_norm": lambda x: nn.functional.batch_norm(x, None, None, training=True),
    "in place in a view": lambda x: (x * 2).view(4, 3).tanh_(),
    "checkpoint": lambda x: checkpoint(torch.exp, x, use_reentrant=False),
}


@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_a_hook_gets_the_whole_gradient_in_double_backward(operator):
    def gradient(function):
        torch.manual_seed(0)
        x = inputs(grad=True)
        y = function(x)
        y.register_hook(lambda gradient: gradient * 5)
        (first,) = torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    torch.testing.assert_close(gradient(marked(operator)), gradient(operator))


@pytest.mark.parametrize("disabled", [None, 1])
def test_a_recompute_that_stops_before_the_end_is_no_mistake(recorder, disabled):
    script = """
        import torch, torch_nvtx
        from torch.utils.checkpoint import checkpoint

        def block(x):
            x, context = torch_nvtx.start(x, "block")
            return torch_nvtx.end(x.sin().sin(), context)

        checkpoint(block, torch.ones(1, requires_grad=True), use_reentrant=False).backward()
        """
    trace = recorder.run_text(script, NVTX_DISABLE=disabled)
    assert trace.names("Recompute") == ([] if disabled else ["block"])
    assert "never reached" not in recorder.done.stderr


def test_a_kept_tensor_does_not_collect_markers():
    x = inputs(grad=True).sin()
    for _ in range(5):
        assert marked(lambda x: x)(x) is x
    node, names = x.grad_fn, []
    while node.next_functions:
        names.append(node.name())
        node = node.next_functions[0][0]
    assert ["Nvtx" in name for name in names] == [True, True, False]
