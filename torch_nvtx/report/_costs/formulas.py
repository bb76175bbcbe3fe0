"""FLOPs of torch's heavy operators, from their arguments. A multiply-add is 2.

Each formula also gives the number of elements that the operator returns, where that is known.
The numbers in the tables are the places of arguments in the operators' schemas.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .signature import Arguments, Unreadable


class Work(NamedTuple):
    flops: float
    outputs: int | None = None
    type_from: int | None = None  # the argument in whose type it multiplies, if that is unusual


Formula = Callable[[Arguments], Work]

_MASK_FROM_BOTTOM_RIGHT = 2  # a custom_mask_type


def _product(given: Arguments, left: int = 0, sums_batches: bool = False) -> Work:
    a, b = given.sizes(left), given.sizes(left + 1)
    columns = b[-1] if len(b) > 1 else 1
    rows = math.prod(a[-2:-1] if sums_batches else a[:-1])
    return Work(2 * math.prod(a) * columns, rows * columns)


def _linear(given: Arguments, weight: int = 1) -> Work:
    """The weight may be packed or quantized, so only its first size is used."""
    x, features = given.sizes(0), given.sizes(weight)[0]
    return Work(2 * math.prod(x) * features, math.prod(x[:-1]) * features, type_from=0)


def _grouped_product(given: Arguments) -> Work:
    """Offsets cut up the operand that has no axis of groups. They are taken to cover all of it."""
    a, b = given.sizes(0), given.sizes(1)
    return Work(2 * math.prod(a[-2:]) * b[-1] * (a[0] if len(a) == len(b) == 3 else 1))


def _two_products(given: Arguments) -> Work:
    return Work(_product(given).flops + _product(given, 2).flops)


def _products_of_lists(given: Arguments) -> Work:
    pairs = zip(given.tensors(0), given.tensors(1), strict=True)
    return Work(sum(2 * a.count * b.sizes[-1] for a, b in pairs))


def _convolution(
    given: Arguments, stride: int, padding: int, dilation: int, first: int = 0
) -> Work:
    x, weight = given.sizes(first), given.sizes(first + 1)
    axes = len(weight) - 2
    steps, pads, gaps = ((given.numbers(at) * axes)[:axes] for at in (stride, padding, dilation))
    geometry = zip(x[-axes:], weight[2:], steps, pads, gaps, strict=True)
    sides = ((n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in geometry)
    places = math.prod(x[: -axes - 1]) * math.prod(sides)
    return Work(2 * places * math.prod(weight), places * weight[0])


def _transposed_convolution(given: Arguments) -> Work:
    return Work(2 * given.count(0) * math.prod(given.sizes(1)[1:]))


def _any_convolution(given: Arguments) -> Work:
    return _transposed_convolution(given) if given.number(6) else _convolution(given, 3, 4, 5)


def _convolution_backward(given: Arguments) -> Work:
    """The gradients of the input and of the weight each cost as much as the forward."""
    wanted = given.numbers(10)[:2]
    once = 2 * given.count(1 if given.number(7) else 0) * math.prod(given.sizes(2)[1:])
    return Work(once * sum(wanted), given.count(1) * wanted[0] + given.count(2) * wanted[1])


def _causal_pairs(queries: int, keys: int, is_aligned_at_end: bool) -> float:
    """How many pairs attend, where the first query and key are aligned, or the last."""
    if queries == keys > 1:
        return queries * keys / 2  # as is customary, without the diagonal's other half
    side = min(queries, keys)
    rest = keys - side if is_aligned_at_end else queries - side
    return side * (side + 1) // 2 + side * rest


def _attention(
    given: Arguments,
    query: int,
    causal: int,
    heads_last: bool = False,
    packed: int | None = None,
    is_flash: bool = False,
) -> Work:
    """Every query head attends, however few heads of keys there are. A gradient comes first."""
    if packed is not None and given.is_given(packed):  # the sequences' lengths are on the GPU
        raise Unreadable
    q, k, v = (given.sizes(query + offset) for offset in range(3))
    axis = -3 if heads_last else -2
    pairs: float = q[axis] * k[axis]
    if mask := given.number(causal):
        pairs = _causal_pairs(q[axis], k[axis], is_flash or mask == _MASK_FROM_BOTTOM_RIGHT)
    flops = 2 * (math.prod(q[:-1]) // max(q[axis], 1)) * pairs * (q[-1] + v[-1])
    if query > 0:
        return Work(2.5 * flops, sum(map(math.prod, (q, k, v))))
    return Work(flops, math.prod(q[:-1]) * v[-1])


def _multi_head_attention(given: Arguments) -> Work:
    queries, keys, width = given.count(0), given.count(1), given.number(3)
    return Work(4 * (queries + keys) * width + 4 * queries * given.sizes(1)[-2], queries)


def _encoder_layer(given: Arguments) -> Work:
    x = given.sizes(0)
    weights = sum(map(given.count, (3, 5, 14, 16)))
    return Work(2 * math.prod(x[:-1]) * weights + 4 * math.prod(x) * x[-2], math.prod(x))


def _recurrent(given: Arguments, mask: int | None = None) -> Work:
    """Every matrix of every layer and direction meets every token once."""
    weights = sum(weight.count for weight in given.tensors(1) if len(weight.sizes) == 2)
    passes = 1 if mask is None else 1 + given.numbers(mask)[3]
    return Work(2 * math.prod(given.sizes(0)[:-1]) * weights * passes)


def _recurrent_layer(given: Arguments, passes: int = 1) -> Work:
    return Work(2 * math.prod(given.sizes(0)[:-1]) * (given.count(1) + given.count(2)) * passes)


_SDPA = "_scaled_dot_product"
_BY_NAMES: dict[str, Formula] = {
    "mm bmm mv dot vdot _int_mm _scaled_mm _scaled_mm_v2": _product,
    "addmm addmm_ baddbmm baddbmm_ addmv addmv_ _addmm_activation": partial(_product, left=1),
    "addbmm addbmm_": partial(_product, left=1, sums_batches=True),
    "_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2": _grouped_product,
    "_foreach_mm": _products_of_lists,
    "inductor::_mm_plus_mm": _two_products,
    "mkldnn_linear _weight_int8pack_mm mkldnn::_linear_pointwise": _linear,
    "mkl::_mkl_linear": partial(_linear, weight=2),
    "convolution _convolution convolution_overrideable": _any_convolution,
    "convolution_backward": _convolution_backward,
    "cudnn_convolution": partial(_convolution, padding=2, stride=3, dilation=4),
    "mkldnn_convolution miopen_convolution mkldnn::_convolution_pointwise": partial(
        _convolution, padding=3, stride=4, dilation=5
    ),
    "cudnn_convolution_relu miopen_convolution_relu": partial(
        _convolution, stride=3, padding=4, dilation=5
    ),
    "cudnn_convolution_add_relu miopen_convolution_add_relu": partial(
        _convolution, stride=5, padding=6, dilation=7
    ),
    "mkldnn::_convolution_pointwise_": partial(
        _convolution, first=1, padding=4, stride=5, dilation=6
    ),
    "cudnn_convolution_transpose miopen_convolution_transpose": _transposed_convolution,
    f"{_SDPA}_flash_attention": partial(_attention, query=0, causal=4, is_flash=True),
    f"{_SDPA}_flash_attention_backward": partial(_attention, query=1, causal=11, is_flash=True),
    f"{_SDPA}_flash_attention_for_cpu": partial(_attention, query=0, causal=4),
    f"{_SDPA}_flash_attention_for_cpu_backward": partial(_attention, query=1, causal=7),
    f"{_SDPA}_efficient_attention {_SDPA}_cudnn_attention": partial(_attention, query=0, causal=6),
    f"{_SDPA}_efficient_attention_backward": partial(_attention, query=1, causal=11),
    f"{_SDPA}_cudnn_attention_backward": partial(_attention, query=1, causal=14),
    f"{_SDPA}_fused_attention_overrideable": partial(_attention, query=0, causal=5),
    f"{_SDPA}_fused_attention_overrideable_backward": partial(_attention, query=1, causal=13),
    "_flash_attention_forward": partial(
        _attention, query=0, causal=8, heads_last=True, packed=3, is_flash=True
    ),
    "_flash_attention_backward": partial(
        _attention, query=1, causal=11, heads_last=True, packed=6, is_flash=True
    ),
    "_efficient_attention_forward": partial(
        _attention, query=0, causal=9, heads_last=True, packed=4
    ),
    "_efficient_attention_backward": partial(
        _attention, query=1, causal=14, heads_last=True, packed=6
    ),
    "_cudnn_attention_forward": partial(_attention, query=0, causal=10, packed=4),
    "_cudnn_attention_backward": partial(_attention, query=1, causal=14, packed=9),
    "_native_multi_head_attention": _multi_head_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "_cudnn_rnn miopen_rnn": _recurrent,
    "_cudnn_rnn_backward": partial(_recurrent, mask=21),
    "miopen_rnn_backward": partial(_recurrent, mask=20),
    "mkldnn_rnn_layer": _recurrent_layer,
    "mkldnn_rnn_layer_backward": partial(_recurrent_layer, passes=2),
}
FORMULAS = {
    name if "::" in name else f"aten::{name}": formula
    for names, formula in _BY_NAMES.items()
    for name in names.split()
}
