"""Properties of random models. test_properties.py gives this a process of its own."""

import contextlib
import time
import warnings

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import torch_nvtx
from support.device import Move, Remote, to_device
from support.isolation import stopped_session
from support.models import (
    Layer,
    Net,
    assert_identical,
    assert_probes_pair,
    gradients,
    inputs,
    probe,
)
from support.patient_exit import wait_for_autograd_at_exit


class Planted(Exception):
    pass


class Trap:
    """Raises once, at one kind of place, while it is armed."""

    def __init__(self):
        self.is_armed = False

    def spring(self, *_):
        if self.is_armed:
            self.is_armed = False
            raise Planted


class FailsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, trap):
        ctx.trap = trap
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.trap.spring()
        return gradient, None


LEAVES = st.sampled_from(
    [
        "layer",
        "shared",
        "frozen",
        "in place",
        "fails in forward",
        "fails in backward",
        "fails in a hook",
    ]
)
AROUND_ONE = st.sampled_from(
    ["twice", "residual", "detached", "checkpoint", "reentrant", "device", "range", "markers"]
)
AROUND_TWO = st.sampled_from(["sequence", "branches", "one unused"])
PLANS = st.recursive(
    LEAVES,
    lambda inner: st.tuples(AROUND_ONE, inner) | st.tuples(AROUND_TWO, inner, inner),
    max_leaves=8,
)


def in_range(net, x):
    with torch_nvtx.range("block"):
        return probe(net.a(x))


def between_markers(net, x):
    x, context = torch_nvtx.start(x * 2, "pair")
    if (y := torch_nvtx.end(net.a(x) * 2, context)).requires_grad:
        y.register_hook(lambda gradient: gradient * 3)
    return y.mul_(2)


def again(reentrant):
    return lambda net, x: checkpoint(net.a, x, use_reentrant=reentrant, preserve_rng_state=False)


BODIES = {
    "twice": lambda net, x: net.a(net.a(x)),
    "residual": lambda net, x: probe(x + net.a(x)),
    "detached": lambda net, x: x * net.a(x.detach()),
    "checkpoint": again(False),
    "reentrant": again(True),
    "device": lambda net, x: Move.apply(net.a(Move.apply(x))),
    "range": in_range,
    "markers": between_markers,
    "sequence": lambda net, x: net.b(net.a(x)),
    "branches": lambda net, x: net.a(x) * net.b(x),
    "one unused": lambda net, x: (net.a(x), net.b(x))[0],
}


def build(plan, trap, shared, on_device=False):
    if isinstance(plan, tuple):
        kind = "residual" if plan[0] == "device" and on_device else plan[0]
        parts = (build(part, trap, shared, on_device or kind == "device") for part in plan[1:])
        return Net(BODIES[kind], **dict(zip("ab", parts, strict=False)))

    def with_hook(_, x):
        if (x := probe(x)).requires_grad:
            x.register_hook(trap.spring)
        return x

    bodies = {
        "in place": lambda _, x: probe(x).mul_(2) if on_device else probe(x).view(3, 4).relu_(),
        "fails in forward": lambda _, x: (trap.spring(), x)[1],
        "fails in backward": lambda _, x: FailsInBackward.apply(x, trap),
        "fails in a hook": with_hook,
    }
    if plan in bodies:
        return Net(bodies[plan])
    layer = Layer().requires_grad_(plan != "frozen")
    layer = to_device(layer) if on_device else layer
    return shared.setdefault(on_device, layer) if plan == "shared" else layer


def train(plan, annotate, record):
    torch.manual_seed(0)
    trap = Trap()
    model = nn.Sequential(Layer(), build(plan, trap, {}), Layer())
    with torch_nvtx.instrument(model) if annotate else contextlib.nullcontext():
        trap.is_armed = True
        with contextlib.suppress(Planted):
            model(inputs()).sum().backward()
        trap.is_armed = False
        settle()
        model.zero_grad()
        with record() as trace:
            model(inputs()).sum().backward()
            settle()
    return gradients(model), trace


def kernels_and_gradients(plan, block):
    """Which operators run, and what comes of it."""
    torch.manual_seed(0)
    model = nn.Sequential(Layer(), build(plan, Trap(), {}), Layer())
    with block, Operators() as seen:
        model(inputs()).sum().backward()
    return seen.names, gradients(model)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(str(operator))
        return operator(*args, **kwargs or {})


def test_counting_flops_and_memory_changes_nothing():
    warnings.simplefilter("ignore")

    @settings(derandomize=True, database=None, deadline=None, max_examples=40)
    @given(PLANS.filter(lambda plan: "device" not in str(plan) and "markers" not in str(plan)))
    def check(plan):
        run = torch_nvtx.profile(flops=True, memory=True)
        plain, counted = (kernels_and_gradients(plan, b) for b in (contextlib.nullcontext(), run))
        assert counted[0] == plain[0]
        assert_identical(counted[1], plain[1])
        assert run.report.ranks[0].memory_peak_bytes > 0

    with stopped_session():
        check()


def settle():
    """A pass through the device's thread, which may still be at work when backward returns."""
    Remote(torch.ones(1)).requires_grad_().sum().backward()
    time.sleep(0.002)


def test_random_models(record):
    warnings.simplefilter("ignore")

    @settings(derandomize=True, database=None, deadline=None, max_examples=300)
    @given(PLANS)
    def check(plan):
        with record():  # the failed step must leave nothing open either
            (plain, _), (annotated, trace) = train(plan, False, record), train(plan, True, record)
        # Two threads may add to one gradient in either order, with or without annotation.
        compare = torch.testing.assert_close if "device" in str(plan) else assert_identical
        compare(annotated, plain)
        assert_probes_pair(trace)

    check()
    wait_for_autograd_at_exit()
