"""What all data sets share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from lightning.pytorch import LightningDataModule

from sefl_lightning.core.batching import in_batches
from sefl_lightning.core.checks import BelowOne, Flag, NotNegative, PathKey, Whole, one_of
from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.data.augmentation import Augmentation
from sefl_lightning.data.download import download_missing
from sefl_lightning.data.files import File, files_and_zips
from sefl_lightning.data.splits import ImageCorpus, Split, split_corpus

SCORING_BATCH = 2048


class ImageDataModule(LightningDataModule, ABC):
    """Loaders yield row numbers; a method turns them into pixels or cached features."""

    checksums: ClassVar[dict[str, str]] = {}
    """The MD5 of each file to download."""

    shrink_to: int | None = None
    """The shorter side to which larger images are shrunk as they are read."""

    def __init__(
        self,
        cache_dir: str,
        root: PathKey | None = None,
        url: str = "",
        split: Annotated[str, one_of("official", "random", "track")] = "official",
        val_fraction: BelowOne = 0.2,
        seed: Whole = 0,
        rotation: NotNegative = 0.0,
        brightness: BelowOne = 0.0,
        flip: Flag = False,
    ) -> None:
        super().__init__()
        self.cache_dir = Path(cache_dir).expanduser()
        self.root = root
        self.url = url
        self.split_name = split
        self.val_fraction = val_fraction
        self.seed = seed
        self.augmentation = Augmentation(float(rotation), float(brightness), flip)

    @abstractmethod
    def read(self) -> ImageCorpus: ...

    def files(self) -> list[File]:
        if self.root is not None:
            return files_and_zips(Path(str(self.root)).expanduser())
        folder = self.cache_dir / "downloads" / type(self).__name__.lower()
        download_missing(self.url, self.checksums, folder)
        return files_and_zips(folder)

    @cached_property
    def corpus(self) -> ImageCorpus:
        return self.read()

    @cached_property
    def split(self) -> Split:
        return split_corpus(self.corpus, self.split_name, self.val_fraction, self.seed)

    @cached_property
    def digest(self) -> str:
        """Tells one copy of a data set from a subset or a relabelled one."""
        corpus = self.corpus
        parts = [corpus.images.digest, corpus.labels.tolist(), self.split.test.tolist()]
        return fingerprint(*parts, *([corpus.seen_by.tolist()] if corpus.vehicles else []))

    @cached_property
    def views(self) -> np.ndarray:
        """The one augmented view of each image that frozen methods train on."""
        return self.augmentation.draw(keyed_rng(self.seed, "view"), len(self.corpus.labels))

    @cached_property
    def augmented(self) -> np.ndarray:
        """Whether frozen methods meet each image in that view. Only training rows ever are."""
        augmented = np.zeros(len(self.corpus.labels), bool)
        augmented[self.split.train] = bool(self.augmentation)
        return augmented

    def fixed_view(self, rows: np.ndarray, size: int) -> np.ndarray:
        """Pixels as a frozen encoder meets them."""
        images, augmented = self.corpus.images, self.augmented[rows]
        pixels = np.empty((len(rows), size, size, images.channels), np.uint8)
        pixels[~augmented] = images.batch(rows[~augmented], size)
        if augmented.any():
            pixels[augmented] = images.batch(rows[augmented], size, self.views[rows[augmented]])
        return pixels

    def train_dataloader(self) -> list[int]:
        """One step an epoch: the whole round."""
        return [0]

    def val_dataloader(self) -> "RowBatches":
        """Each scored round reports on the vehicles' validation rows and on the test rows."""
        return RowBatches(np.concatenate([self.split.val, self.split.test]))

    def test_dataloader(self) -> "RowBatches":
        return self.val_dataloader()


class RowBatches:
    def __init__(self, rows: np.ndarray) -> None:
        self._batches = in_batches(rows, SCORING_BATCH)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._batches)
