"""Run a command under a profiler with its layers annotated, and print the table."""

import argparse
import itertools
import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path

from .. import _core
from .._errors import EmptyProfile, Error
from .._toolchain import build
from .._toolchain.nsys import HOW_TO_INSTALL_NSYS, find_nsys
from ..record._backends import Backend, Nsys, Recorder
from ..record._plan import JobStatus, Plan
from ..record._run import run as run_command
from ..report._renderers.render import write
from ..report._text import counted
from . import _output
from ._output import say, whole_number
from ._overwriting import set_aside


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    add = parser.add_argument_group("steps").add_argument
    add("--skip", type=whole_number(0), metavar="N", help="let N steps run before recording")
    add("--steps", type=whole_number(1), metavar="N", help="record N steps (default: the rest)")
    add(
        "--step-on",
        choices=("optimizer", "call"),
        help="what ends a step (default: an optimizer if there is one, else a call of the model)",
    )
    add("--capture", action="store_true", help="record only the script's own steps() or capture()")

    add = parser.add_argument_group("annotation").add_argument
    patterns = {"action": "append", "default": [], "metavar": "PATTERN"}
    add("--include", help="annotate only layers whose name or class matches", **patterns)  # type: ignore[arg-type]
    add("--exclude", help="leave out layers whose name or class matches", **patterns)  # type: ignore[arg-type]
    add("--max-depth", type=whole_number(0), metavar="N", help="0 is the model alone")
    add("--ranks", type=_output.rank_list, default=[], metavar="N,N", help="annotate only these")
    add("--shapes", action="store_true", help="record the sizes of inputs")
    add("--ops", action="store_true", help="give every operator a range too")

    add = parser.add_argument_group("recording").add_argument
    add("-o", "--output", type=Path, metavar="PATH", help="default: a new name in ./profiles")
    add("-f", "--force", action="store_true", help="overwrite an earlier profile at that path")
    add("--recorder", action="store_true", help="use the built-in recorder even if there is nsys")
    add(
        "--nsys",
        action="append",
        default=[],
        metavar="FLAGS",
        help="more flags for `nsys profile`, as in --nsys='--cuda-graph-trace=node'",
    )
    _output.add_view_options(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _checked_command(words: list[str]) -> list[str]:
    command = words[1:] if words[:1] == ["--"] else words
    if not command:
        raise Error("name a command, as in `torch-nvtx profile -- python train.py`")
    if shutil.which(command[0]) is None:
        hint = f" Try `python {command[0]}`." if command[0].endswith(".py") else ""
        raise Error(f"{command[0]!r} is not a program that can be run.{hint}")
    return command


def _backend(options: argparse.Namespace) -> Backend:
    try:
        flags = [flag for text in options.nsys for flag in shlex.split(text)]
    except ValueError as error:
        raise Error(f"--nsys: {error}") from error
    nsys = None if options.recorder else find_nsys()
    if nsys is None and flags:
        raise Error(f"--nsys has no effect on the built-in recorder. {HOW_TO_INSTALL_NSYS}")
    return Recorder() if nsys is None else Nsys(nsys, flags, options.force)


def _destination(options: argparse.Namespace, backend: Backend) -> Path:
    if options.output is None:
        stems = (Path("profiles", f"run{number}") for number in itertools.count(1))
        stem = next(s for s in stems if not s.exists() and not any(s.parent.glob(f"{s.name}.*")))
        return backend.path_for(stem)
    if not options.output.name:
        raise Error(f"--output must name the profile, which {str(options.output)!r} does not")
    path = backend.path_for(options.output)
    if backend.files_in(path) and not options.force:
        raise Error(f"{path} holds a profile. Choose another name, or overwrite it with --force.")
    return path


def _shortfall(plan: Plan, status: JobStatus | None, code: int) -> str:
    if status is None and code != 0:
        return "the command failed before it imported torch."
    if status is None:
        return (
            "no Python process imported torch with annotation. "
            "Python's -E, -I and -S flags, or a launcher that resets PYTHONPATH, prevent it."
        )
    seen = f"the script ran {counted(status.steps, status.unit)}"
    if status.loops > 1:
        return (
            f"{seen} in the last of {status.loops} loops, and each call of steps() counts "
            "from 0. Call it once, above the loop over epochs."
        )
    if status.unit == "optimizer step" and not status.steps and status.model_calls:
        return f"{seen} and {counted(status.model_calls, 'model call')}. Try --step-on call."
    return f"{seen}, and --skip is {plan.skip}." if plan.skip else f"{seen}."


def _check_imported(path: Path, began: float) -> None:
    raw = path.with_suffix(".qdstrm")
    if path.suffix == ".nsys-rep" and raw.is_file() and raw.stat().st_mtime >= int(began):
        raise Error(
            f"nsys recorded {raw}, and could not turn it into a report, since its importer is "
            "missing or failed. Run the importer of the same version: "
            f"`QdstrmImporter -i {shlex.quote(str(raw))}`."
        )


def _present(
    options: argparse.Namespace, plan: Plan, path: Path, is_recorded: bool, code: int
) -> None:
    statuses = JobStatus.of_all(plan)
    status = statuses[0] if statuses else None
    shortfall = _shortfall(plan, status, code)
    has_no_steps = plan.chooses_steps and (status is None or status.steps <= (plan.skip or 0))
    try:
        report = _output.read([path], options.ops, False) if is_recorded else None
    except EmptyProfile:
        report = None
    ran_no_model = status is not None and not (status.steps or status.model_calls)
    if ran_no_model and not all(each.is_chosen for each in statuses):
        say("no rank on this node is in --ranks, so there is no table here")
        return
    if (plan.chooses_steps or options.capture) and (report is None or has_no_steps):
        raise Error(f"the capture window never opened on a step: {shortfall}")
    if report is None and status is None:
        raise Error(f"nothing was recorded: {shortfall}")
    if report is None:  # profiling worked, so the job must not be made to fail
        say(f"there was nothing to record: {shortfall}")
        return
    print()
    ranks = [rank.rank for rank in report.ranks if rank.rank in options.ranks]  # on this node
    write(report, sys.stdout, "terminal", options.view, options.top, ranks)
    sys.stdout.flush()
    trains = any(kind.name == "train" for kind in report.kinds)
    if status is not None and status.window_was_used_by_dry_run and not trains:
        say(
            "these steps are calls of the model from before the script made its optimizer, and "
            "nsys records only one window. For training steps, pass --step-on optimizer."
        )
    elif plan.count is not None and report.steps < plan.count:
        say(f"{report.steps} of {plan.count} steps were recorded: {shortfall}")
    if (options.include or options.exclude) and not any(row.module_class for row in report.rows):
        say("no layer passed --include and --exclude")
    say(f"the profile is in {path}. See more with `torch-nvtx report {shlex.quote(str(path))}`.")


def _why_no_extension() -> str | None:
    """Build it before the command starts, so that its ranks do not wait for each other."""
    try:
        build.build()
    except Error as error:
        return str(error)
    return None


def _record(
    options: argparse.Namespace, backend: Backend, plan: Plan, path: Path, scratch: Path
) -> tuple[int, bool]:
    """Return the command's exit code, and whether it left a profile."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_windowed = plan.chooses_steps or options.capture
        launch = backend.launch(options.command, path, is_windowed, scratch)
        if options.ranks:
            launch.environment["TORCH_NVTX_RANKS"] = ",".join(map(str, options.ranks))
        with set_aside(lambda: backend.files_in(path)):
            say(f"profiling with {backend.title}")
            return run_command(launch, plan), bool(backend.files_in(path))
    except OSError as error:
        raise Error(f"{error.filename}: {error.strerror}") from error


def run(options: argparse.Namespace) -> int:
    options.command, backend = _checked_command(options.command), _backend(options)
    path = _destination(options, backend)
    if _core.nvtx_is_disabled():
        raise Error("NVTX_DISABLE turns all annotation off. Unset it.")
    why_no_extension = _why_no_extension()
    with tempfile.TemporaryDirectory(prefix="torch_nvtx-") as scratch:
        (status_folder := Path(scratch, "status")).mkdir()
        plan = Plan(
            str(status_folder),
            *(options.skip, options.steps, options.step_on),
            *(options.include, options.exclude, options.max_depth, options.shapes, options.ops),
            records_graph_captures=backend.traces_graph_nodes,
        )
        began = time.time()
        code, is_recorded = _record(options, backend, plan, path, Path(scratch))
        try:
            if not is_recorded:
                _check_imported(path, began)
            _present(options, plan, path, is_recorded, code)
        except Error as error:
            if code == 0:
                raise
            say(str(error))
    if why_no_extension is not None:
        say(f"warning: layers have no backward in this profile, because {why_no_extension}")
    if code != 0:
        say(f"the command exited with {code}")
    return code
