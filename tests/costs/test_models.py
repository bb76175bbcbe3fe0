"""Whole models, against closed forms."""

import pytest
import torch
import torchvision
import transformers

import torch_nvtx


def total_of(model, call):
    with torch_nvtx.profile(flops=True) as run:
        call(model).backward()
    assert run.report.uncounted == []
    return sum(run.report.ranks[0].flops_by_type.values())


def test_gpt2():
    width, layers, length, vocabulary = 768, 12, 64, 50257
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    weights = layers * 12 * width**2 + width * vocabulary
    causal_attention = layers * 2 * length**2 * width
    tokens = torch.randint(vocabulary, (1, length))
    found = total_of(model, lambda model: model(tokens, labels=tokens).loss)
    assert found == pytest.approx(6 * weights * length + 3.5 * causal_attention, rel=0.001)


def test_resnet50():
    first = 112**2 * 64 * 3 * 7 * 7
    products, inputs, side = first + 2048 * 1000, 64, 56
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        before, side = side, side if width == 64 else side // 2
        products += before**2 * inputs * width + side**2 * inputs * 4 * width  # and the shortcut
        products += side**2 * width**2 * ((9 + 4) * blocks + 4 * (blocks - 1))
        inputs = 4 * width
    found = total_of(torchvision.models.resnet50(), lambda m: m(torch.ones(1, 3, 224, 224)).sum())
    assert found == 2 * (3 * products - first)  # the image gets no gradient
