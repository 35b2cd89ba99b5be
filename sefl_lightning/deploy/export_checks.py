"""The inputs on which an export is traced and checked, with PyTorch's outputs for each."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sefl_lightning.core.errors import InputError, first_line
from sefl_lightning.core.global_randomness import seeded
from sefl_lightning.core.structure import leaves
from sefl_lightning.deploy.flat_model import FlatModel
from sefl_lightning.deploy.forms import Slot, form_text, of_one_sample
from sefl_lightning.deploy.run_data import RunData
from sefl_lightning.federation.fit import MISFITS
from sefl_lightning.run.batch_form import SAMPLES, Sizes

# A model file does not say what its whole numbers mean. The first range that the model takes wins.
WHOLE_NUMBERS = (range(1, 3), range(2), range(1, 2), range(1))
REAL_BATCHES, PATCHES_A_SIDE = 8, 3


class Check(NamedTuple):
    inputs: tuple[Tensor, ...]
    outputs: dict[str, Any]


@torch.no_grad()
def checks_for(network: FlatModel, data: RunData | None) -> list[Check]:
    """The first is the one to trace. The others have other sizes, wherever sizes vary."""
    real, fault = list(_real_checks(network, data)) if data else [], ""
    for numbers in WHOLE_NUMBERS:
        try:
            with seeded(0):
                checks = real + list(_made_up_checks(network, numbers))
            break
        except MISFITS as error:
            fault = first_line(error)
    else:
        if not real:
            raise InputError(
                f"The model fails on made-up inputs that are {form_text(network.saved.inputs)} "
                f"({fault}). Pass --data, to export it on the run's test set."
            )
        checks = real
    # A trace on an input in which a detector finds nothing could leave its last steps out.
    return sorted(checks, key=lambda check: not all(map(_has_values, check.outputs.values())))


def _has_values(output: Any) -> bool:
    return not isinstance(output, Tensor) or output.numel() > 0


def _made_up_checks(network: FlatModel, numbers: range) -> Iterator[Check]:
    single = of_one_sample(network.saved.input_sizes)
    network.note_listing([_made_up(slot, single, numbers, False) for slot in network.slots])
    for as_picture in (False, True):
        for sizes in network.saved.input_sizes:
            if network.one_at_a_time:
                sizes = sizes | {SAMPLES: 1}
            inputs = tuple(_made_up(slot, sizes, numbers, as_picture) for slot in network.slots)
            outputs = network.named_outputs(inputs)
            if not all(own.isfinite().all() for own in outputs.values() if torch.is_tensor(own)):
                raise ValueError("its outputs are not finite")
            yield Check(inputs, outputs)


def _made_up(slot: Slot, sizes: Sizes, numbers: range, as_picture: bool) -> Tensor:
    shape = slot.sized(sizes)
    if slot.dtype.is_floating_point:
        if not as_picture:
            return torch.randn(shape)
        values = torch.rand(shape)
        if len(shape) > 2 and values.numel():  # Bright patches give a detector something to find.
            bright = (torch.rand(1, 1, PATCHES_A_SIDE, PATCHES_A_SIDE) < 0.3).float()
            values = values / 4 + 0.75 * functional.interpolate(bright, shape[-2:])[0, 0]
        return values
    if numbers == WHOLE_NUMBERS[0] and slot.dtype != torch.bool:
        if slot.dtype == torch.uint8:
            numbers = range(256)
        elif slot.shape == [SAMPLES] and "length" in sizes:  # Perhaps each sample's length.
            return torch.linspace(sizes["length"], 1, shape[0]).to(slot.dtype)
    return torch.randint(numbers.start, numbers.stop, shape).to(slot.dtype)


def _real_checks(network: FlatModel, data: RunData) -> Iterator[Check]:
    network.note_listing(list(leaves(next(data.test_batches(1)).inputs)))
    for size in (1,) if network.one_at_a_time else (2, 3, 1):
        for batch in islice(data.test_batches(size), REAL_BATCHES):
            inputs = tuple(leaves(batch.inputs))
            yield Check(inputs, network.named_outputs(inputs))
