"""Describes a module's call to the step detector, without running any of the user's code."""

import functools
import re
import sys
import threading
import traceback
import weakref
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress

import torch
from torch import nn

from .._layers import modules
from .._layers.registry import registry
from .._session.frames import running_methods
from .events import Call, Tokens

_TOKEN_ARGUMENTS = ("decoder_input_ids", "input_ids", "inputs_embeds")
_CACHE_ARGUMENTS = (
    "past_key_values",
    "cache",
    "cache_params",
    "cache_position",
    "input_pos",
    "kv_cache",
)
# The same object for the same call, which is quicker to get and to compare.
_call = functools.lru_cache(maxsize=64)(Call)
_GENERATES = re.compile("generat|sampl|decod")


def is_model(module: nn.Module) -> bool:
    """Losses and transforms are modules too, and DataParallel's replicas work for its own call."""
    if "_is_replica" in modules.attributes(module):
        return False
    return modules.has_weights(module) or modules.has_unregistered_model(module)


def _sizes(value: object, of_integers: bool = False) -> Sequence[int]:
    if type(value) is not torch.Tensor:
        return ()
    with torch._C.DisableTorchFunction():
        is_wanted = not value.is_nested and (not of_integers or value.dtype in _INTEGERS)
        return value.shape if is_wanted else ()


_INTEGERS = (torch.int32, torch.int64)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.caches: dict[str, weakref.ref[object]] = {}  # that each model's last call got


_thread = _Thread()


def _is_same_cache(model: str, cache: object) -> bool | None:
    before = _thread.caches.pop(model, None)
    with suppress(TypeError):  # None or a tuple, which can have no weak reference
        _thread.caches[model] = weakref.ref(cache)
        return None if before is None else before() is cache
    return None


def _tokens(model: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Tokens | None:
    name = next((name for name in _TOKEN_ARGUMENTS if kwargs.get(name) is not None), None)
    if name is not None:
        sizes = _sizes(kwargs[name])
    else:
        sizes = next((s for value in args if len(s := _sizes(value, of_integers=True)) == 2), ())
    if len(sizes) < 2:
        return None
    # With an encoder, the mask is that of the encoder's input.
    mask = () if name == "decoder_input_ids" else _sizes(kwargs.get("attention_mask"))
    cache = next((kwargs[key] for key in _CACHE_ARGUMENTS if kwargs.get(key) is not None), None)
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
    return Tokens(
        length=sizes[1],
        earlier=mask[1] - sizes[1] if len(mask) == 2 else None,
        has_cache=kwargs.get("use_cache") is True or cache is not None,
        is_same_cache=_is_same_cache(model, cache),
        has_more_arguments=len(args) + len(kwargs) > 1,
        is_in_generate=any(map(_GENERATES.search, callers)),
    )


def _method_and_site(module: nn.Module, model: str) -> tuple[str | None, Hashable]:
    """The model's outermost method that is running, and the way from it to this call."""
    method, sites = None, []
    for frame, caller in running_methods():
        is_holder = modules.is_module(caller) and caller is not module
        if is_holder and registry.model_of(caller)[0] == model:  # type: ignore[arg-type]
            method = frame.f_code.co_name
            sites.append((method, frame.f_lasti))
    return method, tuple(sites)


def describe(module: nn.Module, args: Sequence[object], kwargs: Mapping[str, object]) -> Call:
    model, is_root = registry.model_of(module)
    has_grad = torch.is_grad_enabled()
    method, site = (None, None) if is_root else _method_and_site(module, model)
    is_eval_mode = modules.attributes(modules.unwrapped(module)).get("training") is False
    layer = None if is_root else (id(module), site)
    tokens = None if has_grad else _tokens(model, args, kwargs)
    return (Call if tokens else _call)(model, has_grad, is_eval_mode, layer, method, tokens)
