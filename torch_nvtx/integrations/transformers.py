"""A callback for the Trainer of Hugging Face transformers.

Its callbacks do not tell when an evaluation, a batch or backward begins, nor when a run fails. So
under a profiler the Trainer's three entry points are wrapped, which affects only a Trainer that has
this callback.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from .._session.guard import attempt, guarded
from .._session.patches import AnyFunction, Patches
from .._session.session import session
from ._run import Run, RunCallback

try:
    import accelerate  # noqa: F401 (Trainer needs it, and would say so only later)
    from transformers import Trainer, TrainerCallback
except ImportError as error:
    raise ImportError(
        "This callback needs transformers and accelerate: pip install 'torch-nvtx[transformers]'"
    ) from error

__all__ = ["NvtxCallback"]


@contextmanager
def _around(
    owner: object, name: str, block: Callable[[], AbstractContextManager[None]]
) -> Iterator[None]:
    """Run one object's method inside `block()`, for a while."""

    def with_block(method: AnyFunction) -> AnyFunction:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with block():
                return method(*args, **kwargs)

        return wrapper

    patches = Patches()
    with attempt():
        patches.wrap(owner, name, with_block)
    try:
        yield
    finally:
        patches.undo()


@contextmanager
def _range(run: Run, name: str, index: int | None = None) -> Iterator[None]:
    run.begin(name, index)
    try:
        yield
    finally:
        run.end(name)


@contextmanager
def _training_data(run: Run) -> Iterator[None]:
    run.wait_for_data(leads_to_step=True)
    yield
    run.end("data")


@contextmanager
def _evaluation_batch(run: Run, is_step: bool) -> Iterator[None]:
    if is_step:
        run.begin_step()
    with _range(run, "batch"):
        yield
    if is_step:
        run.end("step")


class NvtxCallback(RunCallback, TrainerCallback):
    """Marks stages, epochs, steps, batches, waits for data, backward, the optimizer and layers.

    Args:
        skip: How many steps run before the capture window opens. In `train`, a step is an
            optimizer step with all its batches. In `evaluate` and `predict`, it is a batch.
        count: How many steps the window holds. By default, all the rest.
        layers: Annotate the model's layers, with the other arguments as for `instrument`.
    """

    _stages: tuple[tuple[Any, str, ExitStack], ...] = ()  # evaluation may run inside training

    @contextmanager
    def _stage(self, trainer: Any, stage: str) -> Iterator[None]:
        if any(stage == other for _, other, _ in self._stages):  # one evaluation per data set
            yield
            return
        with ExitStack() as undo:
            undo.callback(setattr, self, "_stages", self._stages)
            self._stages += ((trainer, stage, undo),)
            if stage != "train":  # that waits for on_train_begin, when the model is final
                run = self._begin_stage()
                undo.enter_context(_range(run, "epoch", int(trainer.state.epoch or 0)))
                batch = functools.partial(_evaluation_batch, run, len(self._stages) == 1)
                undo.enter_context(_around(trainer, "prediction_step", batch))
            yield

    def _begin_stage(self) -> Run:
        trainer, stage, undo = self._stages[-1]
        run = self._run
        if run is None:
            run = self._start_run(trainer.model)
            undo.callback(setattr, self, "_run", None)
            undo.callback(run.close)
        undo.enter_context(_range(run, stage))
        return run

    def _begin(self, name: str, index: int | None = None) -> None:
        if self._run is not None:
            self._run.begin(name, index)

    @guarded
    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        if not self._stages:
            return
        trainer, _, undo = self._stages[-1]
        if self._run is not None and self._run.is_in("train"):  # again, with a smaller batch
            self._end("epoch")
            return
        run = self._begin_stage()
        undo.enter_context(_around(trainer, "training_step", lambda: _range(run, "batch")))
        undo.enter_context(
            _around(trainer.accelerator, "backward", lambda: _range(run, "backward"))
        )
        if hasattr(trainer, "get_batch_samples"):
            undo.enter_context(_around(trainer, "get_batch_samples", lambda: _training_data(run)))

    @guarded
    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin("epoch", int(state.epoch or 0))

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self._end("epoch")

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        if self._run is not None:
            self._run.begin_step()

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self._begin("optimizer")

    def on_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self._end("optimizer")

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self._end("step")


def _as_stage(stage: str, patches: Patches, method: AnyFunction) -> AnyFunction:
    def wrapper(self: Trainer, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as ranges:
            with attempt():
                ours = (c for c in self.callback_handler.callbacks if isinstance(c, NvtxCallback))
                if not patches.is_undone and (callback := next(ours, None)) is not None:
                    is_test = stage == "validation" and kwargs.get("metric_key_prefix") == "test"
                    ranges.enter_context(callback._stage(self, "test" if is_test else stage))
            return method(self, *args, **kwargs)

    return wrapper


def _wrap_entry_points(patches: Patches) -> None:
    for name, stage in (("train", "train"), ("evaluate", "validation"), ("predict", "predict")):
        patches.wrap(Trainer, name, functools.partial(_as_stage, stage, patches))


session.add(_wrap_entry_points, needs_sink=False)
