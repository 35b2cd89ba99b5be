"""A user's map-style data sets, read as batches of (inputs, targets)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data as torch_data

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.core.structure import as_float32, describe

Batch = tuple[Any, Any]
NAMES = ("vehicle", "drive")
FORMS = "(input, target) or (input, target, vehicle)"


@dataclass(frozen=True)
class Part:
    """What one of a data module's loaders reads."""

    name: str
    dataset: Any
    indices: np.ndarray
    collate: Callable[[list[Any]], Any] | None
    """None for PyTorch's own."""
    workers: int

    @classmethod
    def of(cls, name: str, loader: Any) -> "Part":
        if isinstance(loader, list | tuple) and len(loader) == 1:
            (loader,) = loader
        require(
            isinstance(loader, torch_data.DataLoader),
            f"{name}_dataloader gives a {type(loader).__name__}. Return one DataLoader.",
        )
        dataset = loader.dataset
        require(
            hasattr(dataset, "__len__") and not isinstance(dataset, torch_data.IterableDataset),
            f"The {name} data set must be map-style, so that vehicles can be dealt its samples. "
            "Give it __len__ and __getitem__.",
        )
        plain = loader.collate_fn in (torch_data.default_collate, torch_data.default_convert)
        collate = None if plain else loader.collate_fn
        return cls(name, dataset, _indices(name, loader), collate, loader.num_workers)

    def read(self, positions: np.ndarray) -> list[Any]:
        indices = self.indices[positions].tolist()
        together = getattr(self.dataset, "__getitems__", None)
        return together(indices) if together else [self.dataset[index] for index in indices]

    def batch(self, samples: list[Any]) -> Batch:
        if self.collate is None:
            pairs = [inputs_and_target(sample) for sample in samples]
            try:
                return as_float32(tuple(torch_data.default_collate(pairs)))
            except (RuntimeError, TypeError, KeyError, IndexError, ValueError) as error:
                raise self._uncollatable(pairs, error) from None
        batch = self.collate(samples)
        batch = list(batch) if isinstance(batch, Iterator) else batch
        require(
            isinstance(batch, Mapping)
            or (isinstance(batch, list | tuple) and len(batch) in (2, len(samples[0]))),
            f"The collate_fn gives {describe(batch)}. Return (inputs, targets), and put anything "
            "else that the model needs inside the inputs, as in ((padded, lengths), targets).",
        )
        return as_float32(inputs_and_target(batch))

    def _uncollatable(self, pairs: list[Batch], error: Exception) -> InputError:
        forms = list(dict.fromkeys(map(describe, pairs)))
        if len(forms) > 1:
            return differing_forms(f"{self.name} samples", *forms[:2])
        return InputError(
            f"A {self.name} sample is {forms[0]}, of which PyTorch cannot make a batch "
            f"({type(error).__name__}). Return tensors, or give the DataLoader a collate_fn."
        )


def differing_forms(which: str, first: str, second: str) -> InputError:
    return InputError(
        f"The {which} differ in form: one is {first}, and another {second}. Make them alike, or "
        "give the DataLoader a collate_fn that pads or lists them."
    )


def inputs_and_target(sample: Any) -> Batch:
    if isinstance(sample, Mapping) and {"input", "target"} <= sample.keys():
        return sample["input"], sample["target"]
    if isinstance(sample, list | tuple) and len(sample) in (2, 3):
        return sample[0], sample[1]
    raise InputError(
        f"A sample is {describe(sample)}. Return {FORMS}, or a dict with the keys input and target."
    )


def names_in(sample: Any) -> list[str]:
    """Of its vehicle and its drive. Empty text stands for none."""
    named = sample if isinstance(sample, Mapping) else sample[2] if len(sample) > 2 else {}
    if not isinstance(named, Mapping):
        named = {"vehicle": named}
    elif named is not sample and (unknown := named.keys() - set(NAMES)):
        raise InputError(
            f"A sample's third part has {min(unknown)!r}. Name only vehicle and drive."
        )
    return [_as_name(named.get(key, "")) for key in NAMES]


def _as_name(value: Any) -> str:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic) and np.prod(value.shape) == 1:
        value = value.item()
    if isinstance(value, str | int) or (isinstance(value, float) and value.is_integer()):
        return value if isinstance(value, str) else str(int(value))
    raise InputError(
        f"A sample's third part is {describe(value)}, and should name its vehicle with a text or a "
        f"whole number. Return {FORMS}; an input with several parts is one tuple or dict."
    )


def _indices(name: str, loader: Any) -> np.ndarray:
    """A sampler may be what keeps a test set apart, so it cannot be ignored."""
    sampler, batches = loader.sampler, loader.batch_sampler
    if isinstance(batches, torch_data.BatchSampler):
        sampler = batches.sampler
    elif batches is not None:
        sampler = batches
    if type(sampler) in (torch_data.SequentialSampler, torch_data.RandomSampler):
        return np.arange(len(sampler.data_source))
    indices = sampler.indices if isinstance(sampler, torch_data.SubsetRandomSampler) else sampler
    require(
        isinstance(indices, Sequence | np.ndarray | torch.Tensor) and np.ndim(indices) == 1,
        f"The {name} loader has a {type(sampler).__name__}, and each vehicle draws its own "
        "batches. Leave it out, and use a Subset to choose samples.",
    )
    return np.sort(np.asarray(indices))
