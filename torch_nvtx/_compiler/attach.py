"""Follows torch.compile from the moment that it is imported."""

from .._session.patches import Patches
from .patching import tolerant


def install(patches: Patches) -> None:
    def patch_dynamo() -> None:
        with tolerant():
            from . import dynamo

            dynamo.install(patches)
        from . import recompiles

        recompiles.install(patches)

    patches.when_imported("torch._dynamo", patch_dynamo)
