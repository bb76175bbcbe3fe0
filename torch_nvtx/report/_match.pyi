from collections.abc import Callable, Sequence
from typing import Any, TypedDict, final

TOP_KERNELS: int

TORCH_TRACE_PROCESS: int

class BadProfile(Exception): ...
class BadEvent(Exception): ...

# Where the last whole item ends, and where the array does. 0 stands for nowhere.
def find_cut(text: bytes, /) -> tuple[int, int]: ...

@final
class TraceReader:
    def add(self, events: list[Any], /) -> None: ...
    def finish(self) -> bool: ...  # whether any event was of its format
    def count(self) -> int: ...

_Rows = list[tuple[Any, ...]]

# calls, CPU times, GPU times, GPU operations, kernels, own kernels, copies, own work of the engine,
# causes
MatchedCell = tuple[Any, ...]

class MatchedMemory(TypedDict):
    peak: int
    refused: int
    row: int | None
    held: list[int] | None  # by parameters, gradients and optimizer state
    by_row: dict[int, int]
    levels: list[tuple[int, int, int | None]]  # time, bytes, row

class Figures(TypedDict):
    cells: dict[int, tuple[MatchedCell | None, ...]]  # for each row that ran, its three phases
    everything: MatchedCell | None
    unattributed: MatchedCell | None
    step_ns: list[int]
    wall: int
    idle: int
    idle_for_data: int
    idle_for_launches: int
    devices: list[tuple[int, ...]]  # id, busy, idle, copying, streams, communicating
    model: tuple[Any, ...]  # the causes of forward and backward alone
    memory: MatchedMemory | None

class MatchedRank(TypedDict):
    # parent, domain, name, is a plain range, input sizes
    rows: list[tuple[int | None, str, str, bool, str | None]]
    all: Figures
    kinds: list[tuple[str, bool, bool, Figures]]  # name, was found, has backward
    incomplete_steps: int
    compiling_steps: int
    has_unmapped_nodes: bool
    has_whole_replays: bool
    has_reached_limit: bool
    has_window: bool  # or a limit: the recording ended where it was meant to
    unclosed_ranges: int
    ranges_outside_window: int
    gpu_left_out: int
    uncounted: list[tuple[str, int]]
    has_operations: bool
    has_waits: bool
    is_out_of_memory: bool

@final
class Matcher:
    def begin_file(self, recording_end: int | None, /) -> None: ...
    def add_strings(self, rows: _Rows, /) -> None: ...  # id, text
    def name_domains(self, rows: _Rows, /) -> None: ...  # thread, domain, text
    def name_categories(self, rows: _Rows, /) -> None: ...  # thread, domain, text, category
    def take_facts(self) -> list[tuple[int, bytes]]: ...  # process, text
    def name_autograd_thread(self, thread: int, /) -> None: ...
    # type, start, end, thread, domain, text, category, payload
    def add_events(self, rows: _Rows, /) -> None: ...
    def add_launches(self, rows: _Rows, /) -> None: ...  # thread, correlation, start, end, text
    def add_graph_nodes(self, rows: _Rows, /) -> None: ...  # thread, time, node, original node
    # process, correlation, start, end, text, graph node, device, stream
    def add_work(self, rows: _Rows, is_copy: bool, /) -> None: ...
    def price_operations(self, price: Callable[[bytes], tuple[Any, ...]], /) -> None: ...
    def begin_trace(self, from_recorder: bool, /) -> TraceReader: ...
    def finish(self) -> list[tuple[int, int, int, bool]]: ...  # index, file, id, runs a model
    def match(self, processes: Sequence[int], ops: bool, whole: bool, /) -> MatchedRank: ...
