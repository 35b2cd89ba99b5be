"""What a trained model reads for a row of the data set: pixels, or a frozen encoder's output."""

import math
from abc import ABC, abstractmethod
from dataclasses import astuple

import numpy as np
import PIL
import torch
from torch import Tensor

from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.data.datamodule import ImageDataModule
from sefl_lightning.models.encoder import Preprocessing
from sefl_lightning.models.heads import Standardiser
from sefl_lightning.models.profile import FLOAT_BYTES
from sefl_lightning.storage.feature_cache import FeatureTable
from sefl_lightning.training.inference import FrozenEncoder

# Part of every cache key. Raise it with any change to how pixels become features.
RECIPE = 1
LABEL_BYTES = 4
KEPT_PIXEL_BYTES = 2**28


class Inputs(ABC):
    shape: tuple[int, ...]
    """Of one float32 input."""

    @abstractmethod
    def __call__(self, rows: np.ndarray, views: np.ndarray | None = None) -> Tensor: ...

    @property
    def row_bytes(self) -> int:
        """One input and its int32 label, as they would be sent."""
        return FLOAT_BYTES * math.prod(self.shape) + LABEL_BYTES

    def prepare(self) -> None:  # noqa: B027
        """Do the slow work, once the run is known to make sense."""

    def draw_views(self, rng: np.random.Generator, count: int) -> np.ndarray | None:
        """How to augment `count` training inputs, if they are augmented afresh each time."""
        return None


class Pixels(Inputs):
    def __init__(
        self, data: ImageDataModule, preprocessing: Preprocessing, device: torch.device
    ) -> None:
        self.shape = preprocessing.shape
        self._data, self._preprocessing, self._device = data, preprocessing, device
        images, size = data.corpus.images, preprocessing.image_size
        # For a small model, resizing an image takes as long as training on it.
        small = len(images) * size**2 * images.channels <= KEPT_PIXEL_BYTES
        self._keeps = small and (images.shapes[:, :2] != size).any()
        self._kept = np.empty((len(images) * self._keeps, size, size, images.channels), np.uint8)
        self._known = np.zeros(len(self._kept), bool)

    def draw_views(self, rng: np.random.Generator, count: int) -> np.ndarray | None:
        augmentation = self._data.augmentation
        return augmentation.draw(rng, count) if augmentation else None

    def __call__(self, rows: np.ndarray, views: np.ndarray | None = None) -> Tensor:
        images, size = self._data.corpus.images, self._preprocessing.image_size
        if self._keeps and views is None:
            if len(new := rows[~self._known[rows]]):
                self._kept[new] = images.batch(new, size)
                self._known[new] = True
            pixels = self._kept[rows]
        else:
            pixels = images.batch(rows, size, views)
        return self._preprocessing(torch.from_numpy(pixels).to(self._device))


class Features(Inputs):
    """Training rows get one augmented view each, from the data's seed; other rows stay clean."""

    def __init__(self, data: ImageDataModule, frozen: FrozenEncoder, unit_length: bool) -> None:
        self.shape = frozen.encoder.profile.output_shape
        self._data, self._frozen, self._unit_length = data, frozen, unit_length

    def prepare(self) -> None:
        data, split = self._data, self._data.split
        rows = np.sort(np.concatenate([split.train, split.val, split.test]))
        self._clean = self._views = self._table(rows[~data.augmented[rows]], None)
        if data.augmentation:
            self._views = self._table(split.train, data.views)

    def __call__(self, rows: np.ndarray, views: np.ndarray | None = None) -> Tensor:
        augmented = self._data.augmented[rows]
        if augmented.all():
            features = self._views[rows]
        else:
            features = self._clean[rows]
            features[augmented] = self._views[rows[augmented]]
        return torch.from_numpy(features).to(self._frozen.device)

    def _table(self, rows: np.ndarray, views: np.ndarray | None) -> FeatureTable:
        data, frozen, images = self._data, self._frozen, self._data.corpus.images
        size = frozen.encoder.preprocessing.image_size

        def encode(batch: np.ndarray) -> np.ndarray:
            features = frozen(images.batch(batch, size, None if views is None else views[batch]))
            if self._unit_length:
                return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
            return features

        view = None if views is None else (astuple(data.augmentation), data.seed)
        key = fingerprint(
            RECIPE, PIL.__version__, images.digest, frozen.digest, view, self._unit_length
        )
        path = data.cache_dir / "features" / f"{key}.rows"
        table = FeatureTable(path, (len(images), *self.shape))
        table.fill(rows, encode, frozen.batch_size)
        return table


class Standardised(Inputs):
    def __init__(self, features: Features, standardiser: Standardiser) -> None:
        self.shape = features.shape
        self._features, self._standardiser = features, standardiser

    def prepare(self) -> None:
        self._features.prepare()

    def __call__(self, rows: np.ndarray, views: np.ndarray | None = None) -> Tensor:
        return self._standardiser.forward(self._features(rows))
