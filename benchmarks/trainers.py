"""What each integration adds to a step under nsys, beyond its layers' ranges.

python benchmarks/trainers.py

That is far less than a ResNet-18 step varies by. So it is measured around a model that takes next
to no time, and then set against the time of a ResNet-18 step in the same run.
"""

import logging
import statistics
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import lightning
import torch
import transformers
from harness import Variant, rounds, run_script
from models import resnet18

import torch_nvtx
from torch_nvtx.integrations import lightning as for_lightning
from torch_nvtx.integrations import transformers as for_transformers

STEPS = 200
SAMPLES = [{"x": torch.ones(1)}] * STEPS


class Tiny(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": (x * self.weight).sum()}

    def training_step(self, batch: dict[str, torch.Tensor]) -> Any:
        return self(**batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters())


def with_lightning(marks: bool) -> None:
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    callbacks = [for_lightning.NvtxCallback(layers=False)] * marks
    trainer = lightning.Trainer(callbacks=callbacks, max_epochs=1, **dict.fromkeys(quiet, False))
    trainer.fit(Tiny(), torch.utils.data.DataLoader(SAMPLES))


def with_transformers(marks: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = {"num_train_epochs": 1, "per_device_train_batch_size": 1, "save_strategy": "no"}
        arguments = transformers.TrainingArguments(
            folder, report_to=[], disable_tqdm=True, **options
        )
        callbacks = [for_transformers.NvtxCallback(layers=False)] * marks
        transformers.Trainer(Tiny(), arguments, train_dataset=SAMPLES, callbacks=callbacks).train()


def with_steps(marks: bool) -> None:
    for _ in torch_nvtx.steps(SAMPLES) if marks else SAMPLES:
        pass


def with_stepper(marks: bool) -> None:
    with torch_nvtx.Stepper() as stepper:
        for _ in range(STEPS * marks):
            stepper.step()


def measure() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    model, loss = resnet18()
    step = statistics.median(rounds({"": Variant(lambda: loss(model).backward())}, 10)[""])
    print(f"  a ResNet-18 step takes {1e3 * step:.0f} ms")
    loop: Callable[[bool], None]
    for loop in (with_lightning, with_transformers, with_steps, with_stepper):
        plain, marked = rounds(
            {str(m): Variant(partial(loop, m)) for m in (False, True)}, 11
        ).values()
        each = statistics.median(b - a for a, b in zip(plain, marked, strict=True)) / STEPS
        print(f"  {loop.__name__[5:]:14}{1e6 * each:6.0f} µs a step, {each / step:.2%}")


if __name__ == "__main__":
    run_script(measure, also_unprofiled=False)
