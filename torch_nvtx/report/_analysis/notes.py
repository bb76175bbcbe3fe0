"""What a reader must know besides the figures."""

from collections.abc import Iterator
from typing import Any

from .._text import counted, duration

# Below this share of the time, an idle GPU is not worth a word.
_NOTABLE = 0.15

_IDLE_CAUSES = {
    "idle_for_data": "during data loading. Try more DataLoader workers, and pin_memory=True.",
    "idle_for_launches": "waiting for the CPU to launch work. Try larger batches, torch.compile "
    "or CUDA graphs, and look for calls that synchronise, such as .item().",
}


def notes_about(
    matched: dict[int, dict[str, Any]], has_gpu: bool, from_recorder: bool
) -> Iterator[str]:
    def total(key: str) -> int:
        return sum(found[key] for found in matched.values())

    def most(key: str) -> int:
        return max(int(found[key]) for found in matched.values())

    if not has_gpu and from_recorder:
        yield "CPU time only: the built-in recorder cannot see the GPU. Use nsys for GPU time."
    elif not has_gpu:
        yield "CPU time only: the profile holds no GPU work. None ran, or CUDA was not traced."

    left_out = []
    if incomplete := most("incomplete_steps"):
        left_out.append(counted(incomplete, "incomplete step"))
    if compiling := most("compiling_steps"):
        left_out.append(f"{counted(compiling, 'step')} in which torch.compile compiled")
    if left_out and not total("steps"):
        left_out.clear()
        yield "No step is complete and free of compilation, so these are totals of all there is."
    if outside := total("ranges_outside_window"):
        left_out.append(f"{counted(outside, 'range')} outside the capture window")
    if gpu := total("gpu_left_out"):
        left_out.append(f"{duration(gpu)} of GPU work beyond the steps shown")
    if left_out:
        yield f"Left out: {', '.join(left_out)}. `torch-nvtx report --whole` keeps all."
    if unclosed := total("unclosed_ranges"):
        yield f"Left out: {counted(unclosed, 'range')} that never closed."

    if any(name == "[graph replay]" for f in matched.values() for name, *_ in f["everything"][4]):
        yield "A graph replay is one piece. For its layers, give nsys --cuda-graph-trace=node."
    if most("has_unmapped_nodes"):
        yield (
            "Some replayed kernels have no layer. The profile must hold their graph's capture, "
            "with layers annotated: record without nsys's --capture-range."
        )

    for key, advice in _IDLE_CAUSES.items():
        shares = {rank: found[key] / max(found["watched"], 1) for rank, found in matched.items()}
        worst = max(shares, key=shares.__getitem__)
        if shares[worst] >= _NOTABLE:
            which = f"Rank {worst}'s GPU" if len(shares) > 1 else "The GPU"
            yield f"{which} was idle {shares[worst]:.0%} of the time, {advice}"
