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

    steps: int
    unit: str
    model_calls: int
    loops: int  # of the script's own, each of which counts its steps from 0

    def save(self, plan: Plan) -> None:
        path = Path(plan.status_folder, str(os.getpid()))
        with suppress(OSError):
            path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @staticmethod
    def furthest(plan: Plan) -> "JobStatus | None":
        """None if no process imported torch with the plan in force."""
        found = []
        for path in Path(plan.status_folder).iterdir():
            with suppress(ValueError):  # killed while it wrote
                found.append(JobStatus(**json.loads(path.read_text(encoding="utf-8"))))
        return max(found, key=lambda one: (one.steps, one.model_calls), default=None)
