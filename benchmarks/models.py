"""The models that the benchmarks train, each with its loss."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

Workload = tuple[nn.Module, Callable[[nn.Module], torch.Tensor]]


def dispatch_bound(layers: int = 100) -> Workload:
    kinds = partial(nn.Linear, 8, 8), partial(nn.LayerNorm, 8), nn.GELU, partial(nn.Linear, 8, 8)
    blocks = (nn.Sequential(*(kind() for kind in kinds)) for _ in range(layers // 5))
    x = torch.randn(2, 8, requires_grad=True)
    return nn.Sequential(*blocks), lambda model: model(x).sum()


def resnet18() -> Workload:
    import torchvision

    x = torch.randn(2, 3, 64, 64)
    return torchvision.models.resnet18(), lambda model: model(x).sum()


def gpt2() -> Workload:
    import transformers

    config = transformers.GPT2Config(n_embd=96, vocab_size=1000)
    tokens = torch.randint(1000, (1, 32))
    return transformers.GPT2LMHeadModel(config), lambda model: model(tokens, labels=tokens).loss
