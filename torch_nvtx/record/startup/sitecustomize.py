"""Python runs this at start-up, because `torch-nvtx profile` puts this folder on PYTHONPATH.

It annotates the process if and when that imports torch, and then makes way for the user's own
sitecustomize.
"""

import importlib
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_HERE = Path(__file__).parent


def _annotate() -> None:
    try:
        importlib.import_module("torch_nvtx._attach.injected").install()
    except Exception as error:  # the script must run whatever is wrong with us
        os.environ.pop("TORCH_NVTX_PLAN", None)  # which another version of ours would fail on
        print(
            f"torch-nvtx: {sys.executable} runs without annotation ({error!r}). "
            "Install the same version of torch_nvtx for that Python.",
            file=sys.stderr,
        )


def _wait_for_torch() -> None:
    # By path, since this Python may not have torch_nvtx.
    spec = PathFinder.find_spec("_import_hook", [str(_HERE.parents[1])])
    if spec is not None and spec.loader is not None and sys.version_info >= (3, 10):
        hook = module_from_spec(spec)
        spec.loader.exec_module(hook)
        hook.when_imported("torch", _annotate)


def _run_users_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != str(_HERE)]
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


_wait_for_torch()
_run_users_sitecustomize()
