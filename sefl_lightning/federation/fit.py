"""Whether a model fits the data and the objective, tried on a few samples before any training."""

import logging
import warnings
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from sefl_lightning.core.errors import InputError, first_line, require
from sefl_lightning.core.global_randomness import seeded
from sefl_lightning.core.structure import as_float32, describe, map_tensors
from sefl_lightning.federation.task import Task
from sefl_lightning.models.weights import copy_of, in_eval_mode, in_training_mode
from sefl_lightning.objectives.scores import Tally
from sefl_lightning.training.inputs import Inputs, targets_of
from sefl_lightning.training.layout import bears_channels_last
from sefl_lightning.training.replicas import each_samples

log = logging.getLogger(__name__)
# Unlike 1 or 2, this is seldom the size of another dimension too.
TRIAL_ROWS = 3
MISFITS = (
    RuntimeError,
    TypeError,
    ValueError,
    IndexError,
    KeyError,
    AttributeError,
    AssertionError,
)


def fitted_model(task: Task, inputs: Inputs) -> nn.Module:
    """The run's model, once it has shown that it can train and be scored."""
    model, objective = task.make_model().to(task.device), task.objective
    rows = task.data.split.train[:TRIAL_ROWS]
    batch, targets = inputs(rows), targets_of(inputs, task.data.targets, rows, None, task.device)
    plain = batch.contiguous() if isinstance(batch, Tensor) else batch
    if any(map(is_lazy, model.parameters())):
        with torch.no_grad(), in_eval_mode(model):
            _outputs(task, model, plain, None)
    require(
        any(own.requires_grad for own in model.parameters()),
        "The model has no weights to train. Unfreeze some, or name another.",
    )
    trial = copy_of(model)
    with seeded(0), torch.no_grad():
        trained = _outputs(task, trial.train(len(rows) > 1), plain, targets)
        scored = _outputs(task, trial.eval(), plain, None)
        for outputs in (trained, scored):
            try:
                with warnings.catch_warnings():
                    # PyTorch would broadcast, and train on a loss that means nothing.
                    warnings.filterwarnings("error", "Using a target size")
                    each_samples(objective.loss(outputs, targets), len(rows))
                if outputs is scored:
                    predictions = map_tensors(Tensor.cpu, objective.predict(outputs))
                    Tally(objective).add(predictions, map_tensors(Tensor.cpu, targets), None)
            except (*MISFITS, UserWarning) as error:
                raise InputError(
                    f"The model gives {describe(outputs)}, and the targets are {describe(targets)}"
                    f". The objective cannot use them ({first_line(error)}). Make them fit."
                ) from None
    inputs.channels_last = bears_channels_last(
        model, lambda own: objective.forward(own, batch, None)
    )
    if isinstance(model, LightningModule):
        log.warning("Only the model's forward is used. The objective and the optimizer train it.")
    return in_training_mode(model)


def _outputs(task: Task, model: nn.Module, inputs: Any, targets: Any) -> Any:
    try:
        return as_float32(task.objective.forward(model, inputs, targets))
    except MISFITS as error:
        size = ", or set model.image_size" * (task.preprocessing is not None)
        raise InputError(
            f"The model fails on inputs that are {describe(inputs)} ({first_line(error)}). "
            f"Make the model and the data fit{size}."
        ) from None
