"""Annotates a block of this process as `torch-nvtx profile` would, which saves starting one."""

import gc
import json
import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from support import recording
from support.isolation import stopped_session
from torch_nvtx import _core, report
from torch_nvtx._attach import injected
from torch_nvtx._compiler.state import compiler
from torch_nvtx._session.session import session
from torch_nvtx.record._plan import Plan


@contextmanager
def as_command(folder, **choices):
    """Afterwards, what it yields has the trace's `path` and its `report`."""
    gc.collect()  # an earlier script's loops would count as this one's
    compiler.is_used = False
    plan = Plan(None, **choices)
    plan = Plan(None, may_pause=plan.is_windowed, **choices)
    traces, result = Path(os.environ["TORCH_NVTX_TRACE_DIR"]), SimpleNamespace()
    with recording.new_items(traces) as items, stopped_session():
        session.start(_core.nvtx_sink())
        try:
            session.install_once(lambda patches: injected.follow(plan, patches))
            yield result
        finally:
            session.stop()
    # NVTX names each category once in a process, so these may be from before the block.
    (own,) = traces.glob(f"torch_nvtx-{os.getpid()}.json")
    names = [json.loads(line.rstrip(b",\n")) for line in recording.lines_with(own, b'"ph":"M"')]
    result.path = folder / "injected.json"
    about = {"recorder": "torch_nvtx", "format": 1}
    result.path.write_text(json.dumps({"otherData": about, "traceEvents": names + items}))
    result.report = report.read(result.path)
