from collections.abc import Sequence
from typing import Any, final

TOP_KERNELS: int

class BadProfile(Exception): ...

_Rows = list[tuple[Any, ...]]

@final
class Matcher:
    def begin_file(self, recording_end: int | None, /) -> None: ...
    def add_strings(self, rows: _Rows, /) -> None: ...  # id, text
    def name_domains(self, rows: _Rows, /) -> None: ...  # thread, domain, text
    def name_autograd_thread(self, thread: int, /) -> None: ...
    # type, start, end, thread, domain, text, category, payload
    def add_events(self, rows: _Rows, /) -> None: ...
    def add_launches(self, rows: _Rows, /) -> None: ...  # thread, correlation, time
    def add_graph_nodes(self, rows: _Rows, /) -> None: ...  # thread, time, node, original node
    # process, correlation, start, end, text, graph node
    def add_work(self, rows: _Rows, /) -> None: ...
    def finish(self) -> list[tuple[int, int, int, bool]]: ...  # index, file, id, runs a model
    def match(self, processes: Sequence[int], ops: bool, whole: bool, /) -> dict[str, Any]: ...
