"""Says for each operator's call how it counts. One table serves our profiles and others' traces."""

import math
import numbers
import re
from collections.abc import Callable, Mapping
from enum import IntEnum

from ..._errors import Error
from ..._wire import RECOMPUTE_FOLLOWS
from .formulas import FORMULAS, Work
from .signature import Arguments, Tensor, Unreadable

# In the order of csrc/report/events/details.h.
NUMBER_TYPES = (
    "float64",
    "float32",
    "tf32",
    "float16",
    "bfloat16",
    "float8",
    "int8",
    "float4",
    "other",
)
# By the names of C++ and of Python: the type for a device's peak, and an element's bytes.
_TYPES = {
    "double float64": ("float64", 8),
    "float float32": ("float32", 4),
    "c10::Half float16": ("float16", 2),
    "c10::BFloat16 bfloat16": ("bfloat16", 2),
    "signedchar unsignedchar int8 uint8": ("int8", 1),
    "bool": ("other", 1),
    "int int32": ("other", 4),
    "long longint int64": ("other", 8),
}
_BY_TYPE_NAME = {name: found for names, found in _TYPES.items() for name in names.split()}

_HEAVY_IN_TORCH = re.compile(
    r"(?<!su)mm_?$|mm_|matmul|conv(?!ert)|attention|rnn|lstm|gru|linear(?!\dd)|fft"
    r"|linalg_(?!.*norm)|cdist|cholesky|triangular_solve"
)
_LIGHT = re.compile(
    r"(c10d|_c10d_functional\w*|_dtensor|fsdp|profiler|prims?|inductor|symm_mem)::"
    r"|.*(reorder|flatten_weight|_fused_(lstm|gru)_cell|check_errors|hamming|cumm(ax|in))"
)


# A frozen script calls this, and then its convolutions, which are no operators and leave no record.
_HIDES_WHAT_FOLLOWS = "aten::to_mkldnn"


def _names(text: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in text.split())


# Others' traces do not record what an operator returns. For these, the inputs tell.
_FREE = _names(
    "view reshape _reshape_alias _unsafe_view t transpose permute expand expand_as as_strided "
    "as_strided_ squeeze unsqueeze select slice narrow split split_with_sizes chunk unbind flatten "
    "unflatten view_as detach detach_ alias to contiguous resolve_conj resolve_neg empty "
    "empty_like "
    "empty_strided new_empty resize_ set_ record_stream result_type lift_fresh is_same_size "
    # These only call others.
    "linear matmul einsum conv1d conv2d conv3d scaled_dot_product_attention dropout type_as"
)
_RETURNS_ITS_SIZE = _names(
    "add add_ sub sub_ mul mul_ div div_ neg pow sqrt rsqrt exp log sin cos tanh sigmoid relu "
    "relu_ gelu silu clamp clamp_min where masked_fill masked_fill_ clone softmax _softmax "
    "log_softmax "
    "layer_norm native_layer_norm rms_norm batch_norm group_norm threshold_backward gelu_backward "
    "silu_backward tanh_backward sigmoid_backward _softmax_backward_data "
    "native_layer_norm_backward "
    "native_batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward"
)


class Status(IntEnum):
    """As in csrc/report/events/details.h."""

    FREE = 0
    LIGHT = 1
    COUNTED = 2
    UNKNOWN = 3  # heavy, with no formula
    UNREADABLE = 4
    RECOMPUTE_FOLLOWS = 5


Formulas = Mapping[str, Callable[..., float]]
users_formulas: dict[str, Callable[..., float]] = {}


def register_flops(name: str, formula: Callable[..., float]) -> None:
    """Say how many FLOPs an operator of your own, such as "mylib::op", does.

    `formula` gets one argument for each of the operator's: a tensor's sizes as a tuple, an integer
    or a bool as it is, a list of those, or None for anything else.
    """
    if not isinstance(name, str) or not callable(formula):
        raise TypeError("register_flops takes an operator's name and a function")
    if not re.fullmatch(r"\w+::\w+", name):
        raise ValueError(f"name must look like 'mylib::op', not {name!r}")
    users_formulas[name] = formula


def _for_user(value: object) -> object:
    if value is Unreadable:
        raise Unreadable
    if isinstance(value, list):
        return [*map(_for_user, value)]
    return value.sizes if isinstance(value, Tensor) else value


def count_by_users_formula(signature: str, formulas: Formulas) -> float | None:
    """None if there is no formula, or the sizes are not known. Raises Error if it fails."""
    name, _, text = signature.partition(" ")
    if name not in formulas:
        return None
    try:
        flops = formulas[name](*map(_for_user, Arguments(text).values))
    except Unreadable:
        return None
    except Exception as error:
        raise Error(f"the formula for {name} failed on {text}: {error!r}") from error
    if not isinstance(flops, numbers.Real) or not 0 <= float(flops) < math.inf:
        raise Error(f"the formula for {name} gave {flops!r}, which is no count")
    return float(flops)


def _type_of(tensor: Tensor) -> tuple[str, int | None]:
    if "float8" in tensor.type.lower():
        return "float8", 1
    if "float4" in tensor.type.lower():
        return "float4", 1
    return _BY_TYPE_NAME.get(tensor.type.replace(" ", ""), ("other", None))


def _bytes(tensors: list[Tensor], outputs: int | None) -> int:
    """-1 if they are not known. The result is taken to be of the largest input's type."""
    widths = [_type_of(tensor)[1] or 0 for tensor in tensors]
    if outputs is None or not tensors or not all(widths):
        return -1
    inputs = [(tensor.count, width) for tensor, width in zip(tensors, widths, strict=True)]
    total = sum(count * width for count, width in inputs) + outputs * max(inputs)[1]
    return total if 0 <= total < 2**62 else -1


def _work(
    name: str, signature: str, given: Arguments, formulas: Formulas, stated: Mapping[str, float]
) -> Work | None:
    if (flops := count_by_users_formula(signature, formulas)) is not None:
        return Work(flops)
    if signature in stated:
        return Work(stated[signature])
    if name in formulas:
        raise Unreadable
    try:
        work = FORMULAS[name](given) if name in FORMULAS else None
    except (IndexError, ValueError, ArithmeticError) as error:  # the schema of another version
        raise Unreadable from error
    if work is not None and not 0 <= work.flops < 1e30:
        raise Unreadable
    return work


def _operand(given: Arguments, work: Work) -> Tensor | None:
    """One that is multiplied, and not a bias or a scale."""
    tensors = given.all_tensors()
    if work.type_from is not None:
        return tensors[work.type_from]
    return next((t for t in tensors[1:] if len(t.sizes) > 1), tensors[0] if tensors else None)


def _parts_of(operand: Tensor) -> int:
    """The real multiply-adds in one of its elements. A byte of FP4 holds two numbers."""
    kind = operand.type.lower()
    return 4 if "complex" in kind else 2 if "float4" in kind else 1


def price(
    formulas: Formulas, stated: Mapping[str, float], text: bytes
) -> tuple[int, float, int, int, str]:
    """The fields of a Cost in C++. `stated` has what the profiled script's own formulas gave."""
    signature = text.decode(errors="replace")
    name, _, arguments = signature.partition(" ")
    if name == RECOMPUTE_FOLLOWS:
        return Status.RECOMPUTE_FOLLOWS, 0, 0, 0, name
    if name == _HIDES_WHAT_FOLLOWS:
        return Status.UNREADABLE, 0, 0, -1, name
    is_operator = re.fullmatch(r"\w+::\w+", name)  # and not a label such as DDP's
    if not is_operator or (name in _FREE and name not in formulas):
        return Status.FREE, 0, 0, 0, name
    given = Arguments(arguments[:100_000])
    tensors = given.all_tensors()
    try:
        work = _work(name, signature, given, formulas, stated)
    except Unreadable:
        return Status.UNREADABLE, 0, 0, -1, name
    if work is not None:
        operand = _operand(given, work)
        kind = NUMBER_TYPES.index(_type_of(operand)[0] if operand else "other")
        is_by_our_formula = name not in formulas and signature not in stated
        flops = work.flops * (_parts_of(operand) if operand and is_by_our_formula else 1)
        return Status.COUNTED, flops, kind, _bytes(tensors, work.outputs), name
    is_heavy = not name.startswith("aten::") or _HEAVY_IN_TORCH.search(name)
    outputs = max((t.count for t in tensors), default=0) if name in _RETURNS_ITS_SIZE else None
    status = Status.UNKNOWN if is_heavy and not _LIGHT.match(name) else Status.LIGHT
    return status, 0, 0, _bytes(tensors, outputs), name
