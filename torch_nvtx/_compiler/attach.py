"""Under a profiler, follows torch.compile from the moment that it is imported."""

from .._session import extension
from .._session.import_hook import when_imported
from .patching import tolerant

__all__: list[str] = []


def _install() -> None:
    with tolerant():
        from . import dynamo

        dynamo.install()


if extension.PROFILING:
    when_imported("torch._dynamo", _install)
