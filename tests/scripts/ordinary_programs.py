"""Things that programs really do. Each must give the same answer with and without `profile`."""

import dataclasses
import inspect
import io
import json
import os
import pickle
import subprocess
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import cloudpickle
import torch
from torch import nn
from torch.utils.data import DataLoader

X = torch.ones(2)


def a_dataclass_as_a_module():
    @dataclasses.dataclass
    class Scale(nn.Module):
        factor: float = 2.0

        def __post_init__(self):
            super().__init__()

        def forward(self, x):
            return x * self.factor

    return Scale()(X)


def compiling_unless_compiled():
    model, graphs = nn.Sequential(nn.Linear(2, 2)), []
    model(X)
    for _ in range(2):
        if model._compiled_call_impl is None:
            model.compile(backend=lambda graph, inputs: (graphs.append(graph), graph.forward)[1])
        model(X)
    del model._compiled_call_impl
    try:
        del model._compiled_call_impl
    except AttributeError:
        return len(graphs), model._compiled_call_impl


class Sign(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {})

    @torch.no_grad()
    def step(self, scale=1.0):
        for weight in self.param_groups[0]["params"]:
            weight.sub_(scale)


def sending_an_optimizer_to_a_python_without_us():
    data = cloudpickle.dumps(Sign([torch.ones(1, requires_grad=True)]))
    code = (
        "import pickle, sys; sys.modules['torch_nvtx'] = None\n"
        "(optimizer := pickle.load(sys.stdin.buffer)).step(3); print(optimizer.param_groups)"
    )
    done = subprocess.run([sys.executable, "-E", "-c", code], input=data, capture_output=True)
    return b"torch_nvtx" in data, done.stdout, done.returncode


def compiling_an_optimizer():
    weight, graphs = torch.ones(1, requires_grad=True), []
    weight.grad = torch.ones(1)

    def backend(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes if node.op != "placeholder"])
        return graph.forward

    own, adam = Sign([weight]), torch.optim.Adam([weight])
    torch.compile(lambda: own.step(), backend=backend, fullgraph=True)()
    torch.compile(adam.step, backend=backend)()
    return weight, [len(graph) for graph in graphs]


def inspecting_torchs_functions():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    functions = [torch.autograd.backward, DataLoader.__iter__, type(optimizer).step]
    functions.append(type(iter(DataLoader([1]))).__next__)
    return [
        (
            inspect.isfunction(function) and function.__qualname__,
            str(inspect.signature(function)),
            inspect.getfullargspec(function).args,
            inspect.getsource(function)[:80],
            pickle.loads(pickle.dumps(function)) is function,
        )
        for function in functions
    ]


def scripting_a_call_of_backward():
    def train(x):
        torch.autograd.backward([x.sum()])

    x = torch.ones(2, requires_grad=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        getattr(torch.jit, "script", lambda function: function)(train)(x)
    return x.grad


def subclassing_a_collectives_work():
    class Inherits(torch.distributed.Work):
        pass

    class Overrides(torch.distributed.Work):
        def wait(self, *args):
            return "mine"

    future = torch.futures.Future()
    future.set_result([X])
    done = torch._C._distributed_c10d._create_work_from_future(future)
    try:  # a Work that nobody finishes times out
        Inherits().wait(timedelta(milliseconds=1))
    except RuntimeError as error:
        return type(error).__name__, Overrides().wait(), done.wait()


def saving_a_model_that_holds_our_objects():
    import torch_nvtx

    model, file = nn.Linear(2, 2), io.BytesIO()
    model.handle = torch_nvtx.instrument(model)
    y, model.context = torch_nvtx.start(X, "region")
    torch.save(model, file)
    torch_nvtx.end(y, model.context)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    loaded.handle.remove()
    return loaded(X).shape


def nesting_modules_to_the_limit():
    model, depth = nn.Linear(2, 2), 0
    try:
        while True:
            for _ in range(5):
                model = nn.Sequential(model)
            model(X)
            depth += 5
    except RecursionError:
        return depth


def closing_all_descriptors():
    model = nn.Linear(2, 2)
    model(X)
    os.closerange(3, 256)
    Path("elsewhere").mkdir(exist_ok=True)
    os.chdir("elsewhere")
    files = [Path(f"results-{number}").open("w") for number in range(8)]  # noqa: SIM115
    for _ in range(3000):
        model(X)
    return [(os.fstat(file.fileno()).st_size, file.tell()) for file in files]


PROGRAMS = [value for value in list(vars().values()) if inspect.isfunction(value)]

if __name__ == "__main__":
    warnings.filterwarnings("error", "torch_nvtx")
    answers = {}
    for program in PROGRAMS:
        torch.manual_seed(0)
        answers[program.__name__] = repr(program())
    print("ANSWERS", json.dumps(answers))
