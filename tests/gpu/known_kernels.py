"""usage: known_kernels.py eager|compiled|graph|reduce-overhead [DEVICE]

Each layer spins for a known number of cycles. Forward and backward take 1 and 4 units in layer 0,
and 2 and 8 in layer 1.
"""

import sys

import torch

import torch_nvtx
from support.patient_exit import wait_for_autograd_at_exit

wait_for_autograd_at_exit()

UNIT = 5_000_000
mode, device = sys.argv[1], (sys.argv[2:] or ["cuda"])[0]


@torch.library.custom_op("known::spin", mutates_args=())
def spin(x: torch.Tensor, units: int) -> torch.Tensor:
    if x.is_cuda:
        torch.cuda._sleep(units * UNIT)
    return x.clone()


spin.register_fake(lambda x, units: torch.empty_like(x))
spin.register_autograd(
    lambda ctx, gradient: (spin(gradient, 4 * ctx.units), None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "units", inputs[1]),
)


class Spin(torch.nn.Module):
    def __init__(self, units):
        super().__init__()
        self.units = units

    def forward(self, x):
        return spin(x, self.units)


model = torch_nvtx.NvtxModule(torch.nn.Sequential(Spin(1), Spin(2)), "model")
x, slope = torch.ones(8, device=device, requires_grad=True), torch.ones(8, device=device)
if mode in ("compiled", "reduce-overhead"):
    model = torch.compile(model, fullgraph=True, mode=None if mode == "compiled" else mode)


def step():
    x.grad = None
    model(x).backward(slope)


if mode == "graph":
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    step = graph.replay

for _ in torch_nvtx.steps(range(8), skip=4, count=3):
    step()
