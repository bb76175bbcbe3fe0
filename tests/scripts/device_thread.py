"""Trains a model that lies partly on a device, and one that lies wholly on it."""

from contextlib import suppress

import torch
from torch.utils.checkpoint import checkpoint

import torch_nvtx
from support.device import Move, Remote, to_device
from support.models import Layer, Net, inputs
from support.patient_exit import wait_for_autograd_at_exit


def body(net, x):
    x = Move.apply(net.host(x))
    x = checkpoint(net.device, x, use_reentrant=True, preserve_rng_state=False)
    return net.last(Move.apply(x))


model = torch_nvtx.NvtxModule(Net(body, "host last", device=to_device(Layer())), "mixed")
for _ in range(2):
    model(inputs()).sum().backward()


def fail(_):
    raise KeyError("planted")


whole = torch_nvtx.NvtxModule(to_device(Layer()), "whole")
whole(Remote(inputs())).sum().backward()
torch_nvtx.mark("over")
with suppress(KeyError):
    (output := whole(Remote(inputs()))).register_hook(fail)
    output.sum().backward()
torch_nvtx.mark("over")
torch.autograd.grad(whole(Remote(inputs())).sum(), [*whole.parameters()])
torch_nvtx.mark("over")
torch.autograd.backward([whole(Remote(inputs())).sum() for _ in range(2)])
torch_nvtx.mark("over")
wait_for_autograd_at_exit()
