"""Backward work lies in the ranges of the calls that made it, whatever the graph looks like."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import torch_nvtx
from support import processes
from support.isolation import stopped_session
from support.models import (
    Layer,
    Net,
    assert_identical,
    assert_nodes_pair,
    assert_probes_pair,
    gradients,
    inputs,
    probe,
    probed,
    stack,
)
from torch_nvtx import instrument


def once(model):
    model(inputs()).sum().backward()


def twice_through_one_graph(model):
    loss = model(inputs()).sum()
    loss.backward(retain_graph=True)
    loss.backward()


def out_of_order(model):
    first, second, _unused = (model(inputs()).sum() for _ in range(3))
    first.backward()
    second.backward()


def only_the_last_weight(model):
    model(inputs()).sum().backward(inputs=[*model.parameters()][-1:])


def forward_on_threads_that_exit(model):
    batches = [inputs(), inputs()]
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(model, batches))
    for output in outputs:
        output.sum().backward()


def several_roots(model):
    torch.autograd.backward([model(inputs()).sum(), model(inputs()).mean()])


def straight_into_the_engine(model):
    loss = model(inputs()).sum()
    engine = torch.autograd.Variable._execution_engine
    engine.run_backward((loss,), (torch.ones(()),), False, False, (), True, True)


def started_from_cpp(model):
    script = torch.jit.CompilationUnit("def run(loss: Tensor):\n    loss.backward()\n")
    script.run(model(inputs()).sum())


def one_graph_on_several_threads(model):
    loss, weights = model(inputs()).sum(), [*model.parameters()]
    with ThreadPoolExecutor(4) as pool:
        found = list(
            pool.map(lambda w: torch.autograd.grad(loss, w, retain_graph=True), weights * 4)
        )
    for weight, (gradient,) in zip(weights, found, strict=False):
        weight.grad = gradient


def a_pass_inside_a_hook_of_its_own_node(model):
    hidden = model(inputs())

    def again(gradient):
        handle.remove()
        hidden.backward(gradient, retain_graph=True)

    handle = hidden.register_hook(again)
    hidden.sum().backward()


def meta_learning(model):
    weights = dict(model.named_parameters())
    slopes = torch.autograd.grad(
        model(inputs()).square().sum(), [*weights.values()], create_graph=True
    )
    adapted = {
        name: w - 0.1 * slope for (name, w), slope in zip(weights.items(), slopes, strict=True)
    }
    torch.func.functional_call(model, adapted, inputs()).square().sum().backward()


def nested_checkpoints(reentrant):
    again = partial(checkpoint, use_reentrant=reentrant)
    inner = Net(lambda net, x: net.b(again(net.a, x)), "a b")
    return Net(lambda net, x: net.last(again(net.inner, net.first(x))), "first last", inner=inner)


def frozen_middle():
    model = stack(3)
    model[1].requires_grad_(False)
    return model


CASES = {
    "branches": (lambda: Net(lambda n, x: n.a(x) * n.b(x) + n.a(n.c(x)), "a b c"), once),
    "detached": (lambda: Net(lambda n, x: n.b(n.a(x).detach()), "a b"), once),
    "in place": (lambda: nn.Sequential(Layer(), nn.Flatten(0), nn.ReLU(inplace=True)), once),
    "frozen": (frozen_middle, once),
    "retained": (stack, twice_through_one_graph),
    "out of order": (stack, out_of_order),
    "partial": (stack, only_the_last_weight),
    "threads": (stack, forward_on_threads_that_exit),
    "several roots": (stack, several_roots),
    "the engine itself": (stack, straight_into_the_engine),
    "from C++": (stack, started_from_cpp),
    "one graph, several threads": (stack, one_graph_on_several_threads),
    "a pass in a hook": (stack, a_pass_inside_a_hook_of_its_own_node),
    "meta-learning": (stack, meta_learning),
    "checkpoints": (lambda: nested_checkpoints(False), once),
    "reentrant checkpoints": (lambda: nested_checkpoints(True), once),
}


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("case", CASES)
def test_ranges_pair_and_gradients_are_unchanged(record, case):
    build, step = CASES[case]
    torch.manual_seed(0)
    step(plain := build())
    torch.manual_seed(0)
    with record() as trace, instrument(model := build()):
        step(model)
    assert_identical(gradients(model), gradients(plain))
    assert_probes_pair(trace)


def test_every_node_of_resnet(record):
    torchvision = pytest.importorskip("torchvision")

    model = torchvision.models.resnet18()
    with record() as trace, torch_nvtx.emit_nvtx():
        model(torch.randn(2, 3, 32, 32)).sum().backward()
    assert assert_nodes_pair(trace) >= 69
    assert len(trace.ranges("Gradient", "ResNet.conv1")) == 1


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_shows_as_recompute_with_new_ids(record, reentrant):
    def block(net, x):
        with torch_nvtx.range("block"):
            return net.a(x).sin()

    model = Net(lambda net, x: checkpoint(block, net, x, use_reentrant=reentrant), "a")
    with record() as trace, instrument(model):
        model(inputs(grad=True)).sum().backward()
    assert trace.names("Recompute") == ["block", "Net.a"]
    assert trace.one("Recompute", "Net.a").payload != trace.one("Forward", "Net.a").payload


def test_second_order_work_belongs_to_the_first_forward(record):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return probe(2 * ctx.saved_tensors[0] * gradient, "second order")

    model, x = Net(lambda net, x: Square.apply(x)), inputs(grad=True)
    with record() as trace, instrument(model):
        torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].sum().backward()
    assert probed(trace, "backward") == {"second order": [["Net"]]}


@pytest.mark.parametrize("listener", [nullcontext, partial(torch_nvtx.emit_nvtx, modules=False)])
def test_a_node_that_differentiates_by_its_own_output_stays_in_its_layer(record, listener):
    class Implicit(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(result := x.clone())
            return result

        @staticmethod
        def backward(ctx, gradient):
            (result,) = ctx.saved_tensors
            for _ in range(3):
                with torch.enable_grad():
                    again = result.tanh()
                (gradient,) = torch.autograd.grad(again, result, gradient)
                torch_nvtx.mark("round")
            return gradient

    model = Net(lambda net, x: Implicit.apply(x))
    with record() as trace, instrument(model), listener():
        model(inputs(grad=True)).sum().backward()
    assert [trace.path(mark, "Gradient") for mark in trace.marks("", "round")] == [["Net"]] * 3


def test_a_recompute_is_known_in_a_pass_that_gets_no_gradient_ranges(record):
    model = Net(lambda net, x: checkpoint(net.a, x, use_reentrant=True), "a")
    with record() as trace, instrument(model):
        loss = model(inputs(grad=True)).sum()
        torch._C._autograd._enable_record_function(False)
        try:
            loss.backward()
        finally:
            torch._C._autograd._enable_record_function(True)
    assert (trace.names("Recompute"), trace.names("Gradient")) == (["Net.a"], [])


def test_a_layer_has_one_gradient_range_however_many_nodes_wait(record):
    model = Net(lambda net, x: x * torch.stack([*net.parameters()]).sum())
    for index in range(40):
        model.register_parameter(f"p{index}", parameter := nn.Parameter(torch.ones(())))
        parameter.register_post_accumulate_grad_hook(lambda _: torch_nvtx.mark("done"))
    with record() as trace, instrument(model):
        model(inputs()).sum().backward()
    assert trace.names("Gradient") == ["Net"]
    assert [trace.path(mark) for mark in trace.marks("", "done")] == [["Net"]] * 40


def test_the_first_session_may_start_in_a_hook_that_runs_its_own_node_again(recorder):
    recorder.run_text("""
        import torch
        x = torch.ones(2, requires_grad=True)
        a, b = (x * 2).split(1)

        def hook(gradient):
            import torch_nvtx
            handle.remove()
            with torch_nvtx.range("inner"):
                a.backward(gradient, retain_graph=True)

        handle = a.register_hook(hook)
        b.register_hook(lambda _: None)
        (a + b).sum().backward()
        print(x.grad.tolist())
    """)
    assert recorder.done.stdout == "[4.0, 2.0]\n"


def test_a_tensor_hook_runs_in_the_layer_that_made_the_tensor(record):
    def body(net, x):
        x = net.a(x)
        x.register_hook(lambda _: torch_nvtx.mark("hook"))
        return net.b(x)

    model = Net(body, "a b")
    with record() as trace, instrument(model):
        once(model)
    assert trace.path(trace.one("", "hook")) == ["Net", "Net.a"]


def test_a_hook_on_the_loss_is_inside_the_ranges_and_a_final_callback_is_not(record):
    def hook(_):
        torch_nvtx.mark("hook")
        torch.autograd.Variable._execution_engine.queue_callback(lambda: torch_nvtx.mark("final"))

    model = Net(lambda net, x: net.a(x).sum(), "a")
    with record() as trace, instrument(model):
        loss = model(inputs())
        loss.register_hook(hook)
        loss.backward()
    assert [trace.path(trace.one("", name)) for name in ("hook", "final")] == [["Net"], []]


def test_a_gradient_is_neither_copied_nor_kept_for_longer(record):
    seen = {}

    class Scale(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, name: setattr(ctx, "name_", name) or x * 2)

        @staticmethod
        def backward(ctx, gradient):
            seen[ctx.name_] = [storage.expired() for storage in storages]
            result = gradient * 2
            storages.append(StorageWeakRef(result.untyped_storage()))
            seen["address"] = result.data_ptr()
            return result, None

    storages, x = [], inputs(grad=True)
    model = Net(lambda net, x: Scale.apply(Scale.apply(Scale.apply(x, "c"), "b"), "a"))
    with record() as trace, instrument(model):
        model(x).sum().backward()
    assert trace.names("Gradient") == ["Net"]
    assert seen == {"a": [], "b": [False], "c": [True, False], "address": x.grad.data_ptr()}


def test_a_kept_graph_has_no_ranges_once_the_session_is_over(record):
    with instrument(model := stack()):
        loss = model(inputs()).sum()
        with record() as during:
            loss.backward(retain_graph=True)
        with record() as after, stopped_session():
            loss.backward()
    assert (len(during.ranges("Gradient")), after.ranges("Gradient")) == (3, [])


def fail(*args):
    raise KeyError("planted")


class FailsInBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(fail)


def with_hook(register):
    return lambda x: (register(x), x)[1]


@pytest.mark.parametrize(
    "plant",
    [
        fail,
        FailsInBackward.apply,
        with_hook(lambda x: x.register_hook(fail)),
        with_hook(lambda x: x.grad_fn.register_prehook(fail)),
        with_hook(lambda x: x.grad_fn.register_hook(fail)),
        lambda x: checkpoint(FailsInBackward.apply, x, use_reentrant=True),
    ],
    ids=["forward", "backward", "tensor hook", "pre-hook", "post-hook", "inner pass"],
)
def test_an_error_leaves_nothing_open_and_the_next_step_right(record, plant):
    model = Net(lambda net, x, plant=lambda x: x: net.b(plant(net.a(x))), "a b")
    with instrument(model):
        with record(), pytest.raises(KeyError, match="planted"):
            model(inputs(), plant).sum().backward()
        with record() as trace:
            once(model)
    assert (trace.names("Forward"), trace.names("Recompute")) == (["Net", "Net.a", "Net.b"], [])
    assert_probes_pair(trace)


@pytest.mark.parametrize("hook", ["register_forward_pre_hook", "register_forward_hook"])
def test_an_error_in_a_module_hook(record, hook):
    model = stack()
    getattr(model[0], hook)(fail)
    with record() as trace, instrument(model), pytest.raises(KeyError):
        once(model)
    assert trace.names("Forward") == ["Sequential", "Sequential.0"]


def test_backward_on_a_device_thread(profiler):
    trace = profiler.run("-m", "scripts.device_thread")
    assert trace.unclosed() == []
    assert_probes_pair(trace)
    main = trace.ranges("Forward")[0].thread
    threads = {event.name: event.thread for event in trace.ranges("Gradient")}
    assert (threads["mixed.host"] == main, threads["mixed.device"] == main) == (True, False)
    assert {event.thread for event in trace.ranges("Recompute")} == {threads["mixed.device"]}
    # All on the device: a pass closes its ranges, whether it ends or fails, and not the next one.
    whole = [event for event in trace.ranges("Gradient") if event.name == "whole"]
    ends = trace.marks("", "over")
    assert main not in {event.thread for event in whole}
    assert [sum(e.end < end.start for e in whole) for end in ends] == [1, 2, 3, 5]


READ_ONLY_TABLES = """
    #include <cerrno>
    extern "C" int mprotect(void*, unsigned long, int) { errno = EPERM; return -1; }
"""


FIRST_PASSES = """
    import torch, torch_nvtx
    from support.models import inputs, stack
    model = torch_nvtx.NvtxModule(stack(), "model")
    for _ in range(2):
        (output := model(inputs())).register_hook(lambda _: torch_nvtx.mark("hook"))
        output.backward(torch.ones_like(output))
"""


@pytest.mark.parametrize("is_refused", [False, True])
def test_the_engines_events_stand_in_only_where_it_cannot_be_watched(recorder, is_refused):
    source = processes.script(recorder.folder, READ_ONLY_TABLES, "refuse.cpp")
    processes.run("c++", "-shared", "-fPIC", source, "-o", (library := source.with_suffix(".so")))
    trace = recorder.run_text(FIRST_PASSES, LD_PRELOAD=library if is_refused else "")
    layers = ["model", "model.1", "model.0"]
    assert (trace.names("Gradient"), trace.unclosed()) == (layers * 2, [])
    assert_probes_pair(trace)
    # The first node's hook has run by the time that the watch is found not to work.
    paths = [trace.path(mark) for mark in trace.marks("", "hook")]
    assert paths == [[] if is_refused else layers[:2], layers[:2]]
