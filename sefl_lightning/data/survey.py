"""One pass over a user's data, for what a run must know before it deals the samples out."""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map
from tqdm import tqdm

from sefl_lightning.core.batching import in_batches
from sefl_lightning.core.errors import InputError
from sefl_lightning.core.global_randomness import global_state, same_state, seeded
from sefl_lightning.core.structure import describe, leaves, map_tensors
from sefl_lightning.data.samples import Batch, Part, differing_forms, inputs_and_target, names_in
from sefl_lightning.data.workers import Workers

KEPT_BYTES, CHUNK_BYTES, CHUNK_ROWS = 2**29, 2**24, 1024
ROWS_READ_TWICE, ROWS_COLLATED = 64, 8


@dataclass
class Survey:
    """Each array has an entry for each sample."""

    hashes: np.ndarray
    """Of its input, and of its target."""
    sizes: np.ndarray
    """The values in its input."""
    levels: np.ndarray
    """The mean of its target, or NaN unless that is one tensor."""
    names: np.ndarray
    """Of its vehicle and its drive."""
    whole_numbers: bool
    """Whether each target is one."""
    form: str | None
    """Of a batch of one. None under a collate_fn, which may join any forms."""
    random: bool
    inputs: Any
    targets: Any
    """Those two are None unless they are kept in memory."""


def survey(part: Part, workers: int, share: float) -> Survey:
    """The part may fill `share` of the memory that is set aside for keeping samples."""
    positions = np.arange(len(part.indices))
    with seeded(0):
        first = part.batch(part.read(positions[:1]))
    sizes = [sum(own.nbytes for own in _arrays(side)) for side in first]
    fits = [size * len(positions) <= share * KEPT_BYTES for size in sizes]
    keeps = [
        fits[0] and part.collate is None and _only_tensors(first[0]),
        fits[1] and (isinstance(first[1], Tensor) if part.collate else _only_tensors(first[1])),
    ]
    chunks = in_batches(positions, max(1, min(CHUNK_ROWS, CHUNK_BYTES // max(sum(sizes), 1))))
    found = Workers(partial(_survey_chunk, part, keeps), workers if len(chunks) > 1 else 0)
    progress = tqdm(found.map(chunks), f"Reading {part.name}", len(chunks), False, disable=None)
    # Copies, because each tensor from a worker holds a file open.
    return joined([_copied(own) for own in progress], f"{part.name} samples")


def steady_sides(part: Part, reseeded: bool = False) -> np.ndarray:
    """Whether inputs, and targets, come out the same each time, under one seed or under another."""
    first, second = (
        np.vstack(
            [_survey_chunk(part, [False] * 2, own, shift).hashes for own in _probe(part)[:, None]]
        )
        for shift in (0, int(reseeded))
    )
    return np.asarray((first == second).all(axis=0))


def keeps_order(part: Part) -> bool:
    """A collate_fn may sort its batch by length. If the targets cannot show, it is taken to."""
    if part.collate is None:
        return True
    with seeded(0):
        samples = part.read(_probe(part)[:ROWS_COLLATED])
        together = [_arrays(part.batch(own)[1]) for own in (samples, samples[::-1])]
        alone = [_arrays(part.batch([own])[1]) for own in samples]
    return all(
        _flat(found) == b"".join(map(_flat, expected))
        for found, expected in zip(together, (alone, alone[::-1]), strict=True)
    )


def _flat(arrays: list[np.ndarray]) -> bytes:
    return b"".join(own.tobytes() for own in arrays)


def _probe(part: Part) -> np.ndarray:
    return np.unique(np.linspace(0, len(part.indices) - 1, ROWS_READ_TWICE).astype(int))


def joined(surveys: list[Survey], which: str) -> Survey:
    forms = list(dict.fromkeys(own.form for own in surveys))
    if len(known := [form for form in forms if form]) > 1:
        raise differing_forms(which, *known[:2])

    def arrays(name: str) -> np.ndarray:
        return np.concatenate([getattr(own, name) for own in surveys])

    return Survey(
        *(arrays("hashes"), arrays("sizes"), arrays("levels"), arrays("names")),
        whole_numbers=all(own.whole_numbers for own in surveys),
        form=forms[0] if len(forms) == 1 else None,
        random=any(own.random for own in surveys),
        inputs=_stacked([own.inputs for own in surveys]),
        targets=_stacked([own.targets for own in surveys]),
    )


def _stacked(batches: list[Any]) -> Any:
    """End to end, or None if one is missing or their shapes differ."""
    if any(own is None for own in batches):
        return None
    shapes = {tuple(own.shape[1:] for own in leaves(batch)) for batch in batches}
    return tree_map(lambda *own: torch.cat(own), *batches) if len(shapes) == 1 else None


def _copied(found: Survey) -> Survey:
    found.inputs, found.targets = map_tensors(torch.clone, (found.inputs, found.targets))
    return found


def _survey_chunk(part: Part, keeps: list[bool], positions: np.ndarray, shift: int = 0) -> Survey:
    with seeded(int(positions[0]) + shift):
        before, samples = global_state(), part.read(positions)
        inputs_and_target(samples[0])
        groups = [samples] if part.collate is None else [[sample] for sample in samples]
        batches = [part.batch(group) for group in groups]
        random = not same_state(before, global_state())
    columns = [_columns(batch, len(groups[0])) for batch in batches]
    hashes, sizes, levels, finite = (np.concatenate(own) for own in zip(*columns, strict=True))
    if not finite.all():
        raise InputError(
            f"Sample {part.indices[positions[finite.argmin()]]} of the {part.name} data set has "
            "NaN or infinity in its input. Fill that in, or leave the sample out."
        )
    target = batches[0][1]
    one_each = isinstance(target, Tensor) and all(own.numel() == len(own) for _, own in batches)
    return Survey(
        *(hashes, sizes, levels, np.array([names_in(sample) for sample in samples], object)),
        whole_numbers=one_each and not target.is_floating_point(),
        form=None if part.collate else describe(_first(batches[0])),
        random=random,
        inputs=batches[0][0] if keeps[0] else None,
        targets=_stacked([own for _, own in batches]) if keeps[1] else None,
    )


def _first(batch: Any) -> Any:
    """The first sample's tensors."""
    if isinstance(batch, dict):
        return {key: _first(own) for key, own in batch.items()}
    if isinstance(batch, list | tuple):
        return "" if isinstance(batch[0], str) else [_first(own) for own in batch]
    return batch[0]


def _columns(batch: Batch, count: int) -> tuple[np.ndarray, ...]:
    inputs, targets = ([own.reshape(count, -1) for own in _arrays(side)] for side in batch)
    hashes = np.stack([_hashes(side, count) for side in (inputs, targets)], axis=1)
    sizes = np.full(count, sum(own.shape[1] for own in inputs))
    is_tensor = isinstance(batch[1], Tensor) and batch[1].numel()
    levels = targets[0].mean(axis=1, dtype=float) if is_tensor else np.full(count, np.nan)
    finite = np.ones(count, bool)
    for own in inputs:
        finite &= np.isfinite(own).all(axis=1)
    return hashes, sizes, levels, finite


def _hashes(arrays: list[np.ndarray], count: int) -> np.ndarray:
    rows = np.hstack([np.empty((count, 0), np.uint8), *(own.view(np.uint8) for own in arrays)])
    return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in rows), np.uint64)


def _arrays(structure: Any) -> list[np.ndarray]:
    tensors = (own for own in leaves(structure) if isinstance(own, Tensor))
    return [own.detach().to_dense().contiguous().numpy() for own in tensors]


def _only_tensors(structure: Any) -> bool:
    return all(isinstance(own, Tensor) for own in leaves(structure))
