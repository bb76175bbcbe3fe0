"""Run Nsight Compute on one layer's kernels, in a warm step of an unmodified script."""

import argparse
import os
import re
import shlex
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from .._errors import Error
from .._files import set_aside
from .._toolchain import build
from .._wire import LOOP_DOMAIN, PHASE_DOMAINS
from ..record._backends import Launch
from ..record._plan import JobStatus, Plan
from ..record._run import run as run_command
from ..report._events import names_of_collectives
from ._output import say, whole_number
from ._profile import checked_command

_SUFFIX = ".ncu-rep"
# ncu runs each kernel many times, and a collective would wait for ever for the other ranks. So it
# leaves out what torch.distributed launches, and the kernels of libraries that go round that.
_COLLECTIVES = f"{LOOP_DOMAIN}@communication/"
# Its patterns have no flag for either case.
_LIBRARIES = re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", "|".join(names_of_collectives()))
_NAME_FILTER = "--kernel-name-base", "demangled", "--kernel-name", f"regex:^(?!.*({_LIBRARIES}))"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s LAYER [options] -- COMMAND..."
    add = parser.add_argument
    add("layer", metavar="LAYER", help="its whole name, as in ResNet.layer1.0.conv1")
    add("--phase", choices=PHASE_DOMAINS, default="forward", help="default: forward")
    add("--skip", type=whole_number(0), default=3, metavar="N", help="warm-up steps (default: 3)")
    add("-o", "--output", type=Path, metavar="PATH", help="default: profiles/LAYER-PHASE.ncu-rep")
    add("-f", "--force", action="store_true", help="overwrite an earlier report at that path")
    add(
        "--ncu",
        action="append",
        default=[],
        metavar="FLAGS",
        help="more flags for ncu, as in --ncu='--set full'",
    )
    add("command", nargs="+", metavar="COMMAND", help=argparse.SUPPRESS)


def range_filter(layer: str, phase: str) -> str:
    """The slash asks for a push/pop range anywhere on the stack. Without it, nothing matches."""
    return "{}@{}/".format(PHASE_DOMAINS[phase], re.sub(r"[@,\[\]/*+]", r"\\\g<0>", layer))


def _program() -> str:
    chosen = os.environ.get("TORCH_NVTX_NCU") or "ncu"
    if (found := shutil.which(chosen)) is None:
        raise Error(
            f"{chosen} was not found. Install Nsight Compute, or name it in TORCH_NVTX_NCU."
        )
    return found


def _destination(options: argparse.Namespace) -> Path:
    name = re.sub(r"[^\w.#-]", "_", f"{options.layer[-200:]}-{options.phase}")
    path: Path = options.output or Path("profiles", name)
    path = Path(f"{str(path).removesuffix(_SUFFIX)}{_SUFFIX}")
    if path.exists() and not options.force:
        raise Error(f"{path} exists. Choose another name, or overwrite it with --force.")
    return path


def _launch(options: argparse.Namespace, path: Path) -> Launch:
    try:
        more = [flag for text in options.ncu for flag in shlex.split(text)]
    except ValueError as error:
        raise Error(f"--ncu: {error}") from error
    has_names = any(flag.startswith(("-k", "--kernel-name", "--kernel-id")) for flag in more)
    flags = [
        *("--nvtx", "--nvtx-include", range_filter(options.layer, options.phase)),
        *("--nvtx-exclude", _COLLECTIVES),
        *(() if has_names else _NAME_FILTER),
        *("--profile-from-start", "off", "--target-processes", "all"),  # the window starts it
        *("--export", str(path).replace("%", "%%")),
    ]
    return Launch([_program(), *flags, *more, *checked_command(options.command)], {})


def run(options: argparse.Namespace) -> int:
    if not options.layer or "*" in options.layer.split("."):
        raise Error("name one layer, with a number where the table has folded blocks into a *")
    path = _destination(options)
    launch = _launch(options, path)
    with suppress(Error):  # the script then warns that there are only forward ranges
        build.build()
    with tempfile.TemporaryDirectory(prefix="torch_nvtx-") as scratch:
        plan = Plan(scratch, options.skip, 1, may_pause=True)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with set_aside(lambda: [path] if path.exists() else []):
                code, is_written = run_command(launch, plan, lambda pid: None), path.exists()
        except OSError as error:
            raise Error(f"{error.filename}: {error.strerror}") from error
        has_run = any(status.steps > options.skip for status in JobStatus.of_all(plan))
    if is_written:
        say(f"the report is in {path}. Read it with `ncu --import {shlex.quote(str(path))}`.")
    elif code == 0 and not has_run:
        raise Error(f"the script ran no more than the {options.skip} steps of --skip")
    elif code == 0:
        raise Error(
            f"no kernel ran in the {options.phase} of {options.layer!r}. "
            "`torch-nvtx report --format csv` lists the layers' whole names."
        )
    return code
