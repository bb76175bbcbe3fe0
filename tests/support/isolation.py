import gc

import torch
from torch import nn

from torch_nvtx import _errors
from torch_nvtx._layers.registry import registry


def isolated():
    """The body of a fixture that fails a test which leaves annotation behind."""
    torch.manual_seed(0)
    _errors._warned.clear()
    yield
    if registry._trees:
        gc.collect()
        registry.resolve(nn.Identity())
    assert not registry._trees, "a model is still annotated"
    assert not nn.modules.module._global_module_registration_hooks, "a hook is still installed"
