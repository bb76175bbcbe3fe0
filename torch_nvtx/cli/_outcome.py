"""Prints the table of what `profile` has recorded, or says why there is none."""

import argparse
import shlex
from pathlib import Path

from .._errors import EmptyProfile, Error
from ..record._allowance import MOST_EVENTS
from ..record._plan import JobStatus, Plan
from ..report._text import counted
from . import _output
from ._output import say


def _shortfall(plan: Plan, status: JobStatus | None, code: int) -> str:
    if status is None and code != 0:
        return "the command failed before it imported torch."
    if status is None:
        return (
            "no Python process imported torch with annotation. "
            "Python's -E, -I and -S flags, or a launcher that resets PYTHONPATH, prevent it."
        )
    if status.recorder_gave_up:
        return (
            "torch.profiler was not free to record, or could not save: see the warning above. "
            "The nsys and recorder back ends work beside a profiler of the script's own."
        )
    if status.is_forked and status.windows_opened + (not plan.is_windowed) > 0:
        return (
            "the model ran in a forked process, which was not recorded. Start it with "
            "multiprocessing's spawn method, or use --backend torch, which follows a fork."
        )
    seen = f"the script ran {counted(status.steps, status.unit)}"
    if status.loops > 1:
        return (
            f"{seen} in the last of {status.loops} loops, and each call of steps() counts "
            "from 0. Call it once, above the loop over epochs."
        )
    if status.unit == "optimizer step" and not status.steps and status.model_calls:
        return f"{seen} and {counted(status.model_calls, 'model call')}. Try --step-on call."
    if status.unit == "model call" and not (status.steps or status.model_calls):
        return (
            f"{seen}. A module with no parameters or children is not taken for a model: if the "
            "loop calls one, mark it with torch_nvtx.steps()."
        )
    return f"{seen}, and --skip is {plan.skip}." if plan.skip else f"{seen}."


def check_imported(path: Path, began: float) -> None:
    raw = path.with_suffix(".qdstrm")
    if path.suffix == ".nsys-rep" and raw.is_file() and raw.stat().st_mtime >= int(began):
        raise Error(
            f"nsys recorded {raw}, and could not turn it into a report, since its importer is "
            "missing or failed. Run the importer of the same version: "
            f"`QdstrmImporter -i {shlex.quote(str(raw))}`."
        )


def say_limit_is_reached(plan: Plan) -> None:
    if plan.chooses_count:
        say("the recording has ended, with half of the disk's free space used. The job runs on.")
    else:
        say(
            f"the recording has ended at its limit: {MOST_EVENTS:,} ranges, or a tenth of the "
            "disk's free space. The job runs on. For every step, pass --steps all."
        )


def say_where(path: Path) -> None:
    say(f"the profile is in {path}. See more with `torch-nvtx report {shlex.quote(str(path))}`.")


def present(
    options: argparse.Namespace, plan: Plan, path: Path, is_recorded: bool, code: int
) -> None:
    statuses = JobStatus.of_all(plan)
    status = statuses[0] if statuses else None
    shortfall = _shortfall(plan, status, code)
    has_no_steps = plan.chooses_steps and (status is None or status.steps <= (plan.skip or 0))
    try:
        report = _output.read([path], options) if is_recorded else None
    except EmptyProfile:
        report = None
    if report is not None and any(rank.memory_refused_bytes for rank in report.ranks):
        has_no_steps = False  # the moment that memory ran out is worth a table
    ran_no_model = status is not None and not (status.steps or status.model_calls)
    if ran_no_model and any(each.is_left_out for each in statuses):
        say("no rank on this node is in --ranks, so there is no table here")
        return
    if plan.is_windowed and (report is None or has_no_steps):
        raise Error(f"the capture window never opened on a step: {shortfall}")
    if report is None and status is None:
        raise Error(f"nothing was recorded: {shortfall}")
    if report is None:  # profiling worked, so the job must not be made to fail
        say(f"there was nothing to record: {shortfall}")
        return
    print()
    ranks = [rank.rank for rank in report.ranks if rank.rank in options.ranks]  # on this node
    _output.print_table(report, options, ranks)
    trains = any(kind.name == "train" for kind in report.kinds)
    if status is not None and status.window_was_used_by_dry_run and not trains:
        say(
            "these steps are calls of the model from before the script made its optimizer, and "
            "nsys records only one window. For training steps, pass --step-on optimizer."
        )
    elif (
        plan.count is not None
        and report.steps < plan.count
        and not (status and status.has_reached_limit)
    ):
        say(f"{report.steps} of {plan.count} steps were recorded: {shortfall}")
    if status is not None and status.is_forked and not report.steps:
        say(shortfall)
    if (options.include or options.exclude) and not any(row.module_class for row in report.rows):
        say("no layer passed --include and --exclude")
    say_where(path)
