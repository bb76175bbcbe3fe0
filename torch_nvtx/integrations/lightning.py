"""A callback for Lightning's Trainer, from `lightning` or from `pytorch_lightning`."""

import importlib
import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from .._session.guard import guarded
from ._run import RunCallback

__all__ = ["NvtxCallback"]


def _callback_class() -> type:
    # Each package's Trainer takes only its own Callback, and either may be imported after us.
    names = ("lightning", "pytorch_lightning")
    found = [n for n in names if sys.modules.get(n)] or [
        n for n in names if importlib.util.find_spec(n)
    ]
    if not found:
        raise ImportError("This callback needs Lightning: pip install 'torch-nvtx[lightning]'")
    modules = ("lightning.pytorch" if name == "lightning" else name for name in found)
    return type("Callback", tuple(importlib.import_module(name).Callback for name in modules), {})


if TYPE_CHECKING:
    Callback = object
else:
    Callback = _callback_class()


class NvtxCallback(RunCallback, Callback):
    """Marks stages, epochs, steps, batches, waits for data, backward, the optimizer and layers.

    Args:
        skip: How many steps run before the capture window opens. In `fit`, a step is an optimizer
            step with all its batches. In `validate`, `test` and `predict`, it is a batch.
        count: How many steps the window holds. By default, all the rest.
        layers: Annotate the model's layers, with the other arguments as for `instrument`.
    """

    _step_hook: RemovableHandle | None = None
    _global_step = 0

    @guarded
    def _begin_stage(self, stage: str, module: Any) -> None:
        (self._run or self._start_run(module)).begin(stage)

    def _has_steps(self, trainer: Any) -> bool:
        return bool(trainer.training or trainer.state.fn != "fit")

    @guarded
    def _begin_epoch(self, trainer: Any, module: Any) -> None:
        if self._run is not None:
            self._run.begin("epoch", trainer.current_epoch)
            self._run.wait_for_data(self._has_steps(trainer))

    def _end_epoch(self, trainer: Any, module: Any) -> None:
        self._end("epoch")

    @guarded
    def _begin_batch(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if self._run is not None:
            if self._has_steps(trainer):
                self._run.begin_step()
            self._run.begin("batch")
            self._global_step = trainer.global_step

    @guarded
    def _end_batch(self, trainer: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        if self._run is None:
            return
        self._run.end("batch")
        self._forget_optimizer()
        may_accumulate = trainer.accumulate_grad_batches > 1 or not module.automatic_optimization
        accumulates = (
            trainer.training and may_accumulate and trainer.global_step == self._global_step
        )
        if self._has_steps(trainer) and not accumulates:
            self._run.end("step")
        if not (trainer.training and trainer.is_last_batch):
            self._run.wait_for_data(self._has_steps(trainer))

    def _forget_optimizer(self) -> None:
        if self._step_hook is not None:
            self._step_hook.remove()
            self._step_hook = None

    def _close(self, *args: Any, **kwargs: Any) -> None:
        self._forget_optimizer()
        run, self._run = self._run, None
        if run is not None:
            run.close()

    on_train_epoch_start = on_validation_epoch_start = _begin_epoch
    on_test_epoch_start = on_predict_epoch_start = _begin_epoch
    on_train_epoch_end = on_validation_epoch_end = _end_epoch
    on_test_epoch_end = on_predict_epoch_end = _end_epoch
    on_train_batch_start = on_validation_batch_start = _begin_batch
    on_test_batch_start = on_predict_batch_start = _begin_batch
    on_train_batch_end = on_validation_batch_end = _end_batch
    on_test_batch_end = on_predict_batch_end = _end_batch
    on_train_end = on_test_end = on_predict_end = on_exception = teardown = _close

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin_stage("train", pl_module)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin_stage("validation", pl_module)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        self._end("validation")

    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin_stage("test", pl_module)

    def on_predict_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin_stage("predict", pl_module)

    # With manual optimization, these run inside a training_step that may be compiled.

    @guarded
    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Any) -> None:
        if self._run is not None:
            self._run.end("optimizer")  # LBFGS runs its closure again
            self._run.begin("backward")

    @guarded
    def on_after_backward(self, trainer: Any, pl_module: Any) -> None:
        self._end("backward")

    @guarded
    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        if self._run is None:
            return
        self._run.end("optimizer")
        self._run.begin("optimizer")
        self._forget_optimizer()
        if isinstance(optimizer, Optimizer) and hasattr(optimizer, "_optimizer_step_post_hooks"):
            self._step_hook = optimizer.register_step_post_hook(self._after_optimizer_step)

    @guarded
    def _after_optimizer_step(self, *args: Any) -> None:
        self._end("optimizer")
