"""What `torch-nvtx profile` asks of the processes that it starts, and what they answer."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

_VARIABLE = "TORCH_NVTX_PLAN"


@dataclass(frozen=True)
class Plan:
    status_folder: str
    skip: int | None = None
    count: int | None = None
    step_on: str | None = None  # "optimizer" or "call"
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    max_depth: int | None = None
    shapes: bool = False
    ops: bool = False
    records_graph_captures: bool = False  # also those before the window

    @property
    def chooses_steps(self) -> bool:
        return self.skip is not None or self.count is not None

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @staticmethod
    def from_environment() -> "Plan | None":
        text = os.environ.get(_VARIABLE)
        return Plan(**json.loads(text)) if text else None


@dataclass(frozen=True)
class JobStatus:
    """How far one process came."""

    steps: int = 0
    unit: str = "model call"
    model_calls: int = 0
    loops: int = 0  # of the script's own, each of which counts its steps from 0
    window_was_used_by_dry_run: bool = False
    is_chosen: bool = True  # by --ranks

    def save(self, plan: Plan) -> None:
        path = Path(plan.status_folder, str(os.getpid()))
        with suppress(OSError):
            path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @staticmethod
    def of_all(plan: Plan) -> "list[JobStatus]":
        """Of each process that imported torch with the plan in force, the furthest first."""
        found = []
        for path in Path(plan.status_folder).iterdir():
            with suppress(ValueError):  # killed while it wrote
                found.append(JobStatus(**json.loads(path.read_text(encoding="utf-8"))))
        return sorted(found, key=lambda one: (one.steps, one.model_calls), reverse=True)
