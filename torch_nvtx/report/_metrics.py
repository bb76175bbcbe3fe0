"""What each figure is called, and how to merge it. Views, `diff` and every format read this."""

from dataclasses import dataclass
from typing import Literal

# How rows that are merged into one give its figure:
# - "all": the sum, since the figure leaves children out.
# - "outermost": the sum of those that lie in no other of them, since it includes children.
# - "max": the highest.
# - "none": it cannot be known from theirs.
Merge = Literal["all", "outermost", "max", "none"]


@dataclass(frozen=True)
class Metric:
    key: str
    title: str
    unit: Literal["ns", "count", "fraction", "bytes", "text"]
    merge: Merge

    @property
    def name(self) -> str:
        return self.key.removesuffix("_ns")


def _times(clock: str) -> tuple[Metric, ...]:
    title = clock.upper()
    return (
        Metric(f"{clock}_ns", title, "ns", "outermost"),
        Metric(f"{clock}_own_ns", f"Own {title}", "ns", "all"),
        Metric(f"{clock}_comm_ns", f"{title} communication", "ns", "outermost"),
        Metric(f"{clock}_own_comm_ns", f"Own {title} communication", "ns", "all"),
        Metric(f"{clock}_sd_ns", f"{title} deviation", "ns", "none"),
    )


CALLS = Metric("calls", "Calls", "count", "all")
SHARE = Metric("share", "Share", "fraction", "outermost")

# The figures of a phase, in the order of the CSV's columns.
OF_PHASE = (
    CALLS,
    *_times("cpu"),
    *_times("gpu"),
    Metric("gpu_ops", "GPU operations", "count", "outermost"),
    SHARE,
    Metric("gpu_copy_ns", "Copies", "ns", "outermost"),
    Metric("flops", "FLOPs", "count", "outermost"),
    Metric("uncounted_ns", "Not counted", "ns", "outermost"),
    Metric("bytes", "Traffic", "bytes", "outermost"),
    Metric("peak_share", "Of peak", "fraction", "none"),
    Metric("bound", "Bound by", "text", "none"),
    Metric("syncs", "Syncs", "count", "outermost"),
    Metric("sync_ns", "In syncs", "ns", "outermost"),
    Metric("gpu_idle_ns", "GPU idle", "ns", "outermost"),
    Metric("gpu_own_idle_launch_ns", "Own idle for launches", "ns", "all"),
    Metric("gpu_own_idle_sync_ns", "Own idle after syncs", "ns", "all"),
    Metric("memory_kept_bytes", "Kept", "bytes", "outermost"),
    Metric("memory_peak_bytes", "Highest rise", "bytes", "max"),
)

# The parts of a row's `split`.
OF_SPLIT = (
    Metric("forward_ns", "Forward", "ns", "outermost"),
    Metric("recompute_ns", "Recompute", "ns", "outermost"),
    Metric("backward_ns", "Backward", "ns", "outermost"),
    Metric("comm_ns", "Comm", "ns", "outermost"),
    Metric("other_ns", "Other", "ns", "outermost"),
)
