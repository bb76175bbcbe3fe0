"""All use of Inductor's private parts.

After fusion, a line goes into the generated wrapper before each kernel, naming the kernel's site.
The kernels themselves are untouched.
"""

import functools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from .. import _core
from .._session.patches import Patches
from .._wire import RECOMPUTE_FOLLOWS
from . import graphs
from .patching import tolerant, wrap
from .state import compiler

# In a node's "custom" metadata, which AOTAutograd copies to the node's backward. It is also part
# of the cache key, so it changes when the generated lines do.
_TAG = "torch_nvtx_sites_5"
_PRODUCT = re.compile("mm$|convolution|linear")
_HEAVY = re.compile(r"mm\b|convolution|linear\b|attention")

Path = tuple[int, ...]


def common(first: Path, second: Path) -> Path:
    """A site has one parent, so paths that part never meet again."""
    return tuple(a for a, b in zip(first, second, strict=False) if a == b)


def tag(node: torch.fx.Node, path: Path) -> None:
    node.meta["custom"] = {**node.meta.get("custom", {}), _TAG: path}


def nodes_of(module: Any) -> Iterator[torch.fx.Node]:
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            yield from part.graph.nodes


def untag(module: torch.fx.GraphModule) -> None:
    for node in nodes_of(module):
        if _path(node) is not None:
            del node.meta["custom"][_TAG]
            if not node.meta["custom"]:
                del node.meta["custom"]


def _path(node: Any) -> Path | None:
    path: Path | None = node.meta.get("custom", {}).get(_TAG)
    return path


def _moves_no_data(node: Any) -> bool:
    return bool(getattr(node.target, "is_view", False)) or not node.op.startswith("call_")


def _product_name(node: Any) -> str | None:
    """Its operator's, if that is a matrix product or a convolution."""
    all_overloads = getattr(node.target, "overloadpacket", node.target)
    name: str = getattr(all_overloads, "_qualified_op_name", "")
    return name if _PRODUCT.search(name) else None


def _origins(operation: Any, is_one_call: bool) -> list[Any]:
    """The graph's nodes whose work an operation does. Its origins also list its inputs' own."""
    origins = [node for node in operation.get_origins() if _path(node) is not None]
    working = [node for node in origins if not _moves_no_data(node)] or origins
    if not is_one_call:
        return working
    own = getattr(operation, "origin_node", None)
    return [own] if own in working else sorted(working)[-1:]  # nodes sort in the graph's order


def _line(scheduled: Iterable[Any]) -> str:
    paths = {
        _path(origin) or ()
        for fused in scheduled
        for node in fused.get_nodes()
        if node.node is not None
        for origin in _origins(node.node, node.is_extern() or node.is_template())
    }
    above = functools.reduce(common, paths) if paths else ()
    leaves = sorted(path[-1] for path in paths if path) if len(paths) > 1 else []
    return f"torch_nvtx_at({', '.join(map(str, [above[-1] if above else -1, *leaves]))})"


def _described(value: Any) -> str:
    """An argument of a graph's node, as csrc/wire/texts.h describes an operator's."""
    value = value.meta.get("val") if isinstance(value, torch.fx.Node) else value
    if isinstance(value, torch.Tensor):
        is_plain = all(type(size) is int for size in value.shape)
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}" if is_plain else "?"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_described, value))}]"
    return str(value) if isinstance(value, int) else ""


def _template_lines(scheduled: Iterable[Any]) -> Iterator[str]:
    """A template does an operator's work without calling it, so `--flops` must be told of it."""
    templates = (node for fused in scheduled for node in fused.get_nodes() if node.is_template())
    for template in templates:
        origins = sorted(template.node.get_origins(), reverse=True)
        for origin in origins:
            if name := _product_name(origin):
                signature = f"{name} {';'.join(map(_described, origin.args))}"
                yield f"torch_nvtx_template({signature!r})"
                break


def _recompute_lines(scheduled: Iterable[Any]) -> Iterator[str]:
    """A backward graph may repeat a heavy operator of forward, which the MFU must leave out."""
    if not sys.modules["torch._inductor.virtualized"].V.graph.is_backward:
        return
    for node in (node for fused in scheduled for node in fused.get_nodes()):
        origins = _origins(node.node, True) if node.is_extern() or node.is_template() else []
        if any(
            origin.meta.get("partitioner_tag") == "is_forward" and _HEAVY.search(str(origin.target))
            for origin in origins
        ):
            yield f"torch_nvtx_template({RECOMPUTE_FOLLOWS!r})"


class _Writer:
    """Writes the lines of one wrapper."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper
        self.after_flush: Any = None
        wrapper.add_import_once("from torch_nvtx._core import at as torch_nvtx_at")
        wrapper.add_import_once("from torch_nvtx._core import template as torch_nvtx_template")

    def write(self, scheduled: Sequence[Any]) -> None:
        for line in (_line(scheduled), *_recompute_lines(scheduled), *_template_lines(scheduled)):
            self._wrapper.writeline(line)


def _has_python_wrapper(graph: Any) -> bool:
    return not (graph.cpp_wrapper or graph.aot_mode or getattr(graph, "fx_wrapper", False))


def _writer() -> _Writer | None:
    graph = sys.modules["torch._inductor.virtualized"].V.graph
    wrapper = graph.wrapper_code
    if "_torch_nvtx" not in vars(wrapper):
        # The body of a loop or a nested region may serve many sites, so its caller's site stands.
        is_marked = (
            _has_python_wrapper(graph)
            and getattr(graph, "parent", None) is None
            and any(_path(node) is not None for node in graph.module.graph.nodes)
        )
        wrapper._torch_nvtx = _Writer(wrapper) if is_marked else None
    writer: _Writer | None = None if compiler.is_broken else wrapper._torch_nvtx
    return writer


def _pending(backend: Any) -> list[Any]:
    """The CPU backend gathers loops, and makes one kernel of them when it is flushed."""
    return list(getattr(getattr(backend, "kernel_group", None), "scheduled_nodes", ()))


def _is_own_kernel(scheduler: Any, node: Any) -> bool:
    """False for a loop that the CPU backend gathers, whose line `_flush` writes."""
    if type(node).__name__ == "NopKernelSchedulerNode":
        return False
    if node.get_device() is None or node.is_extern() or node.is_template():
        return True
    return not hasattr(scheduler.get_backend(node.get_device()), "kernel_group")


def _enter_context(original: Any, scheduler: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
    with tolerant():
        writer, device = _writer(), node.get_device()
        if writer is not None and _is_own_kernel(scheduler, node):
            if device is not None and any(map(_pending, scheduler.backends.values())):
                writer.after_flush = node
            else:
                writer.write([node])
    return original(scheduler, node, *args, **kwargs)


def _flush(original: Any, backend: Any, *args: Any, **kwargs: Any) -> Any:
    writer = None
    with tolerant():
        if _pending(backend) and (writer := _writer()) is not None:
            writer.write(_pending(backend))
    result = original(backend, *args, **kwargs)
    with tolerant():
        if writer is not None and writer.after_flush is not None:
            writer.write([writer.after_flush])
            writer.after_flush = None
    return result


def _apply_pattern(original: Any, entry: Any, match: Any, graph: Any, node: Any) -> Any:
    """What replaces a pattern takes the tag of its last node. But where that adds to a product,
    as for a residual or a tied weight's gradient, the work is the product's."""
    before = None
    with tolerant():
        paths = [_path(each) for each in match.nodes if _product_name(each)]
        if paths and None not in paths and not _product_name(node):
            before = node.meta.get("custom", {})
            tag(node, functools.reduce(common, [path or () for path in paths]))
    result = original(entry, match, graph, node)
    with tolerant():
        if before is not None and not node._erased:
            node.meta["custom"] = before
    return result


def _hash_details(original: Any, details: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    """The caches' keys leave metadata out. Both hash every attribute of this object."""
    original(details, module, *args, **kwargs)
    with tolerant():
        paths = [] if module is None else [_path(node) for node in nodes_of(module)]
        if any(path is not None for path in paths):
            setattr(details, _TAG, (repr(paths), compiler.is_broken))


def _post_compile(original: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
    compiler.compilations += 1
    with tolerant():
        compiler.python_wrappers += not graph.fx_kwargs.get("cpp_wrapper")
    return original(graph, *args, **kwargs)


def _record_graph(original: Any, *args: Any, **kwargs: Any) -> Any:
    compiler.compilations += 1  # a step that records a CUDA graph is no more typical
    return original(*args, **kwargs)


def _replay_graph(original: Any, *args: Any, **kwargs: Any) -> Any:
    _core.leave_sites()  # or the last kernel's layer would get the whole replay
    return original(*args, **kwargs)


_PATCHES = (
    ("scheduler", "Scheduler", "enter_context", _enter_context),
    ("codegen.cpp", "CppScheduling", "flush", _flush),
    ("pattern_matcher", "GraphPatternEntry", "apply", _apply_pattern),
    ("pattern_matcher", "LoweringPatternEntry", "apply", _apply_pattern),
    ("pattern_matcher", "ReplacementPatternEntry", "apply", _apply_pattern),
    ("codecache", "FxGraphHashDetails", "__init__", _hash_details),
    ("output_code", "CompiledFxGraph", "post_compile", _post_compile),
    ("cudagraph_trees", "CUDAGraphTreeManager", "record_function", _record_graph),
    ("cudagraph_trees", "CUDAGraphNode", "run_graph", _replay_graph),
)


def _patch(patches: Patches, module: str, owner: str, name: str, wrapper: Any) -> None:
    wrap(patches, getattr(sys.modules[module], owner, None), name, wrapper)


def _patch_calls(patches: Patches) -> None:
    """Without the frame that `wrap` adds, since every step runs this one."""
    with tolerant():
        owner = sys.modules["torch._inductor.output_code"].CompiledFxGraph
        patches.wrap(owner, "__call__", graphs.in_sites)


def install(patches: Patches) -> None:
    """Each patch waits for its module, since importing them all takes seconds."""
    for module, owner, attribute, wrapper in _PATCHES:
        name = f"torch._inductor.{module}"
        patches.when_imported(
            name, functools.partial(_patch, patches, name, owner, attribute, wrapper)
        )
    patches.when_imported("torch._inductor.output_code", lambda: _patch_calls(patches))
