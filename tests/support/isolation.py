import gc
from contextlib import contextmanager

import torch

from torch_nvtx import _errors
from torch_nvtx._attach import start  # noqa: F401 (starts the session)
from torch_nvtx._layers.registry import registry
from torch_nvtx._session.session import session


def isolated():
    """The body of a fixture that fails a test which leaves annotation behind."""
    torch.manual_seed(0)
    _errors._warned.clear()
    yield
    if registry._trees:
        gc.collect()
    assert not registry._trees, "a model is still annotated"
    assert "internal error" not in _errors._warned, "the guard has caught an error of ours"


@contextmanager
def stopped_session():
    sink = session.sink
    session.stop()
    try:
        yield
    finally:
        session.start(sink)
