"""Trains a model that lies partly on a device."""

from torch.utils.checkpoint import checkpoint

import torch_nvtx
from support.device import Move, to_device
from support.models import Layer, Net, inputs
from support.patient_exit import wait_for_autograd_at_exit


def body(net, x):
    x = Move.apply(net.host(x))
    x = checkpoint(net.device, x, use_reentrant=True, preserve_rng_state=False)
    return net.last(Move.apply(x))


model = torch_nvtx.NvtxModule(Net(body, "host last", device=to_device(Layer())), "mixed")
for _ in range(2):
    model(inputs()).sum().backward()
wait_for_autograd_at_exit()
