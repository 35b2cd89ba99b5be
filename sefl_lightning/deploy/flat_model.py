"""A model in the shape that ONNX needs: named tensors in, and named tensors out."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from sefl_lightning.deploy.forms import ROOT, Slot, filled, slots_of
from sefl_lightning.deploy.loading import SavedModel
from sefl_lightning.run.batch_form import SAMPLES


class FlatModel(nn.Module):
    """A model that lists its samples is given one at a time."""

    def __init__(self, model: SavedModel) -> None:
        super().__init__()
        self.classifier, self.saved = model.classifier, model
        self.root = "pixels" if model.classifier.preprocessing else ROOT
        self.slots = slots_of(model.inputs, self.root)
        self.one_at_a_time = any(own.is_listed for own in self.slots)

    def answer(self, tensors: Sequence[Tensor]) -> Any:
        given = {slot.name: own for slot, own in zip(self.slots, tensors, strict=True)}
        inputs = filled(self.saved.inputs, lambda slot, _: given[slot.name], 1, self.root)
        return self.saved.answer(self.saved.outputs(inputs))

    def note_listing(self, one_sample: Sequence[Tensor]) -> None:
        """ONNX has a fixed number of outputs, so it cannot give a list as long as the batch."""
        answer = self.answer(one_sample)
        self.one_at_a_time |= isinstance(answer, list | tuple) and len(answer) == 1

    def named_outputs(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        answer = self.answer(tensors)
        if self.one_at_a_time and isinstance(answer, list | tuple) and len(answer) == 1:
            (answer,) = answer
        return _named(answer, self.saved.output_name, "")

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(tensors).values())

    def varying_axes(self, slot: Slot) -> dict[int, str]:
        named = {at: size for at, size in enumerate(slot.shape) if isinstance(size, str)}
        if self.one_at_a_time:
            return {at: size for at, size in named.items() if size != SAMPLES}
        return {0: "images"} if self.root == "pixels" else named


def _named(answer: Any, name: str, prefix: str) -> dict[str, Any]:
    if dataclasses.is_dataclass(answer):
        answer = vars(answer)
    if isinstance(answer, Mapping):
        parts = {f"{prefix}{key}": own for key, own in answer.items()}
    elif isinstance(answer, list | tuple):
        parts = {f"{name}_{at}": own for at, own in enumerate(answer)}
    else:
        return {name: answer}
    found = (_named(own, key, f"{key}.") for key, own in parts.items())
    return {key: own for named in found for key, own in named.items()}
