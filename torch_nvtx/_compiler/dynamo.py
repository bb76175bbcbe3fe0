"""Notes, while Dynamo traces, in which layers and ranges each node of the graph is made.

Imported by a session, once torch._dynamo has been. The graph itself is not changed.
"""

import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo import output_graph
from torch._dynamo.variables import ConstantVariable
from torch._dynamo.variables.ctx_manager import ContextWrappingVariable

from .. import _core
from .._errors import warn_without_raising
from .._ranges import traced
from .._ranges.blocks import Range
from .._ranges.markers import NvtxEnd, NvtxStart
from .._ranges.traced import UNKNOWN
from .._session import metadata
from .._session.patches import Patches
from .._session.tracing import is_tracing, never_compiled_alone
from .._wire.facts import Gap
from . import graphs, inductor
from .patching import tolerant, wrap
from .state import compiler
from .values import peek, python_value

_PATH = "torch_nvtx_path"


@dataclass(eq=False)
class _Entry:
    """A module's call or a range that tracing is inside."""

    expression: str
    as_traced: str
    key: object = None  # how its end finds it


@dataclass
class _Trace:
    """One frame's tracing."""

    scope: dict[str, Any]
    variables: dict[str, Any]
    stack: list[_Entry] = field(default_factory=list)

    def known(self, value: object) -> str:
        self.scope["known"].append(value)
        return f"known[{len(self.scope['known']) - 1}]"

    def way_to(self, value: object, source: Any, otherwise: str) -> str:
        """The expression by which Dynamo's guards reach a value, if it holds up."""
        if source is None:
            return otherwise
        try:
            name, found = self._follow(source)
        except Exception:
            return otherwise
        return name if found is value else otherwise

    def number_at(self, source: Any) -> object:
        with suppress(Exception):
            if type(found := self._follow(source)[1]) in (int, float):
                return found
        return UNKNOWN

    def _follow(self, source: Any) -> tuple[str, object]:
        name = source.name() if callable(source.name) else source.name  # a method in 2.10
        return name, eval(name, self.scope, {"L": self.variables})

    def remove(self, key: object) -> None:
        for index in reversed(range(len(self.stack))):
            if self.stack[index].key is key or (
                isinstance(key, str) and self.stack[index].key == key
            ):
                del self.stack[index]
                return


def _trace_of(output: Any) -> _Trace:
    if "_torch_nvtx" not in vars(output):
        scope = {"G": output.global_scope, "known": []}
        output._torch_nvtx = _Trace(scope, output.local_scope)
    trace: _Trace = output._torch_nvtx
    return trace


@contextmanager
def _in_module(
    original: Any, key: str, source: Any, tx: Any, module: Any, *rest: Any
) -> Iterator[Any]:
    entry = None
    with tolerant():
        if not issubclass(type(module), NvtxStart | NvtxEnd):  # their range must outlast their call
            trace = _trace_of(tx.output)
            as_traced = f"{trace.known(weakref.ref(module))}()"
            entry = _Entry(trace.way_to(module, source, as_traced), as_traced)
            trace.stack.append(entry)
    try:
        with original(key, source, tx, module, *rest) as result:
            yield result
    finally:
        if entry is not None and entry in trace.stack:
            trace.stack.remove(entry)


@functools.cache
def _scope_maker(make: Callable[..., Range | None]) -> Callable[..., _core.Scope | None]:
    @functools.lru_cache(maxsize=1024, typed=True)
    def scope_of(*values: Any) -> _core.Scope | None:
        try:
            made = make(*values)
        except (TypeError, ValueError, LookupError):  # compiled code does not check arguments
            return None
        return None if made is None else made._scope

    return scope_of


def _range_entry(
    trace: _Trace, make: Any, found: list[tuple[Any, Any]]
) -> tuple[_Entry, Callable[[], Any]]:
    expressions, as_traced, values = [], [], []
    for value, source in found:
        if value is UNKNOWN and source is not None:  # a number that Dynamo has made symbolic
            value = trace.number_at(source)
        values.append(value)
        as_traced.append(trace.known(value))
        expressions.append(trace.way_to(value, source, as_traced[-1]))
    maker = trace.known(_scope_maker(make))
    entry = _Entry(*(f"{maker}({', '.join(arguments)})" for arguments in (expressions, as_traced)))
    return entry, functools.partial(_scope_maker(make), *values)


# The blocks that a graph break has split, by the number that Dynamo's generated code passes.
_split_blocks: list[Callable[[], _core.Scope | None]] = []


def _split_block(number: int) -> Range:
    return Range.of(_split_blocks[number]())


@never_compiled_alone
def resume(number: int) -> Any:
    return traced.event("block", _split_block, number) if is_tracing() else _split_block(number)


class _Block(ContextWrappingVariable):
    """A `with` block. Dynamo can break a graph inside it, as it can inside a nullcontext."""

    def __init__(self, entry: _Entry, make_scope: Callable[[], Any], **options: Any) -> None:
        super().__init__(target_values=(len(_split_blocks),), **options)
        _split_blocks.append(make_scope)
        self.entry = entry
        self.value: Range | None = None

    _nonvar_fields = {"entry", "value", *ContextWrappingVariable._nonvar_fields}  # noqa: RUF012

    def enter(self, tx: Any) -> Any:
        _trace_of(tx.output).stack.append(_Entry(self.entry.expression, self.entry.as_traced, self))
        return ConstantVariable.create(None)

    def exit(self, tx: Any, *args: Any) -> Any:
        _trace_of(tx.output).remove(self)
        return ConstantVariable.create(None)

    def module_name(self) -> str:
        return __name__

    def fn_name(self) -> str:
        return "resume"

    def python_type(self) -> type:
        return Range


def _block_of(builder: Any, value: Range) -> _Block | None:
    with tolerant():
        if not _is_stored(builder.tx.output):
            trace = _trace_of(builder.tx.output)
            block = _Block(*_range_entry(trace, traced.same, [(value, builder.source)]))
            block.value = value
            return block
    return None


def _on_event(context: Any) -> None:
    with tolerant():
        tx = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
        if _is_stored(tx.output):
            return
        trace, local = _trace_of(tx.output), tx.symbolic_locals
        kind, values = local["kind"].as_python_constant(), list(local["values"].items)
        if kind == "end":
            trace.remove(values[0].realize())
        elif kind == "pop":
            trace.remove(f"pushed in {peek(values[0])[0]}")
        else:
            entry, make_scope = _range_entry(
                trace, python_value(local["make"])[0], [*map(peek, values)]
            )
            if kind == "block":
                local["result"] = _Block(entry, make_scope)
                return
            is_start = kind == "start"
            entry.key = local["result"].realize() if is_start else f"pushed in {peek(values[1])[0]}"
            trace.stack.append(entry)


def _create_node(original: Any, tracer: Any, *args: Any, **kwargs: Any) -> Any:
    node = original(tracer, *args, **kwargs)
    with tolerant():
        if node.op.startswith("call_"):
            vars(node)[_PATH] = tuple(_trace_of(tracer.output_graph).stack)
    return node


def _is_stored(output: Any) -> bool:
    """An exported or precompiled graph may run where there is no torch_nvtx."""
    return bool(output.export or getattr(output, "package", None) or torch.compiler.is_exporting())


def _number_sites(module: torch.fx.GraphModule) -> tuple[list[graphs.Site], int]:
    """Tag each node with its sites. Return them, and how many hold the whole graph."""
    sites: list[graphs.Site] = []
    numbers: dict[tuple[int, _Entry], int] = {}
    shared: inductor.Path | None = None
    for node in inductor.nodes_of(module):
        entries = vars(node).pop(_PATH, None)
        path = [-1]
        for entry in entries or ():
            number = numbers.setdefault((path[-1], entry), len(sites))
            if number == len(sites):
                sites.append(graphs.Site(path[-1], entry.expression, entry.as_traced))
            path.append(number)
        if entries is not None:
            del path[0]
            shared = inductor.common(tuple(path), tuple(path) if shared is None else shared)
            inductor.tag(node, tuple(path))
    return sites, len(shared or ())


def _has_checkpoints(module: Any) -> bool:
    names = (getattr(node.target, "__name__", "") for node in inductor.nodes_of(module))
    return any(name.endswith("activation_checkpoint") for name in names)


def _call_user_compiler(original: Any, output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    sites: list[graphs.Site] = []
    shared, is_wanted = 0, False
    with tolerant():
        sites, shared = _number_sites(module)
        is_wanted = not _is_stored(output) and bool(sites or compiler.is_broken)
        if not is_wanted or compiler.is_broken:
            inductor.untag(module)
    compiler.compilations += 1
    before = compiler.python_wrappers
    compiled = original(output, module, *args, **kwargs)
    compiler.graphs_seen += 1
    if is_wanted:
        with tolerant():
            marks_sites = compiler.python_wrappers > before and not compiler.is_broken
            if not marks_sites and _has_checkpoints(module):
                metadata.state(Gap.COMPILED_RECOMPUTE.value)
            scope, code = _trace_of(output).scope, output.root_tx.f_code
            return graphs.Graph(compiled, sites, shared, scope, code, marks_sites).as_function()
    return compiled


def _note_use(original: Any, *args: Any, **kwargs: Any) -> Any:
    compiler.is_used = True
    return original(*args, **kwargs)


def install(patches: Patches) -> None:
    with tolerant():
        graphs_made = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        if not torch._dynamo.convert_frame.output_codes.seen:  # as after torch.compiler.reset()
            compiler.graphs_seen = graphs_made
        if graphs_made > compiler.graphs_seen:
            warn_without_raising(
                "compiled early",
                "graphs that were compiled before torch_nvtx was attached have no layer ranges. "
                "To get them, call torch.compiler.reset() first, which compiles them again.",
            )
    wrap(patches, getattr(torch._dynamo.eval_frame, "OptimizeContext", None), "__call__", _note_use)
    wrap(patches, output_graph.OutputGraph, "call_user_compiler", _call_user_compiler)
    wrap(patches, output_graph.SubgraphTracer, "create_node", _create_node)
    wrap(
        patches,
        sys.modules.get("torch._dynamo.variables.nn_module"),
        "record_nn_module_stack",
        _in_module,
    )
    with tolerant():
        from torch._dynamo.comptime import comptime

        traced.connect_tracer(comptime, _on_event, _block_of)
        patches.on_undo(lambda: traced.connect_tracer(None, None, None))
    inductor.install(patches)
