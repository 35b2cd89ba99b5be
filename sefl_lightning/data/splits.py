"""Which images are for training, validation and testing."""

from dataclasses import dataclass, field

import numpy as np

from sefl_lightning.core.errors import require
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.data.images import Images

TEST_FRACTION = 0.1


@dataclass(frozen=True)
class Corpus:
    """A data set as read. A sample is known everywhere by its row here."""

    labels: np.ndarray
    classes: list[str]
    official_test: np.ndarray
    """True for the rows of the data set's own test set."""
    tracks: np.ndarray | None = None
    """Rows that show the same physical object share a number."""
    vehicles: list[str] = field(default_factory=list)
    """Their names, if the data set says which vehicle saw each image."""
    seen_by: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """Each row's position in `vehicles`."""


@dataclass(frozen=True, kw_only=True)
class ImageCorpus(Corpus):
    images: Images


@dataclass(frozen=True)
class Split:
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


def split_corpus(corpus: Corpus, split: str, val_fraction: float, seed: int) -> Split:
    """Cut before partitioning and by a seed of its own, so that a sweep shares its features."""
    pool = np.flatnonzero(~corpus.official_test)
    test_rank, val_rank = keyed_rng(seed, "split").random((len(corpus.labels), 2)).T
    if split == "official":
        test = np.flatnonzero(corpus.official_test)
        require(len(test), "data.root holds no test images. Add them, or use data.split=random.")
    elif split == "random":
        test = _lowest(pool, test_rank, TEST_FRACTION)
    else:
        test = _held_out_tracks(corpus, pool, seed)
    pool = np.setdiff1d(pool, test)
    val = _lowest(pool, val_rank, val_fraction)
    train = np.setdiff1d(pool, val)
    require(len(train) and len(test), f"Too few images for data.split={split}. Add more.")
    return Split(train, val, test)


def _lowest(rows: np.ndarray, rank: np.ndarray, fraction: float) -> np.ndarray:
    count = int(np.ceil(round(len(rows) * fraction, 6)))
    return np.sort(rows[np.argsort(rank[rows])[:count]])


def _held_out_tracks(corpus: Corpus, pool: np.ndarray, seed: int) -> np.ndarray:
    """A tenth of each class's tracks: at least one, and never its only one."""
    tracks = np.arange(len(corpus.labels)) if corpus.tracks is None else corpus.tracks
    held_out: list[int] = []
    for label in np.unique(corpus.labels[pool]):
        own = np.unique(tracks[pool[corpus.labels[pool] == label]])
        count = min(max(round(len(own) * TEST_FRACTION), 1), len(own) - 1)
        held_out.extend(keyed_rng(seed, "tracks", label).permutation(own)[:count])
    return pool[np.isin(tracks[pool], held_out)]
