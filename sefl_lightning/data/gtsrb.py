"""The German Traffic Sign Recognition Benchmark (Stallkamp, Schlipsing, Salmen and Igel)."""

import logging
import re
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np

from sefl_lightning.core.checks import whole
from sefl_lightning.core.errors import InputError, require
from sefl_lightning.data.datamodule import ImageDataModule
from sefl_lightning.data.files import File
from sefl_lightning.data.image_cache import decoded_images
from sefl_lightning.data.splits import ImageCorpus
from sefl_lightning.storage.tables import read_table

Numbers = tuple[int, ...]
Value = TypeVar("Value")

log = logging.getLogger(__name__)
CLASSES, SIGNS = 43, 1307
IMAGE = r"\.(?:ppm|png|jpe?g)$"
TRAIN = re.compile(rf"/(?:final_training/images|train)/(\d+)/(?:\d+_)?(\d+)_(\d+){IMAGE}", re.I)
TEST = re.compile(rf"/(?:final_test/images|test)/(\d+){IMAGE}", re.I)
TRAIN_LIST = re.compile(r"/(?:train|final_training/images/\d+/gt-\d+)\.csv$", re.I)
LISTED_TRAIN = re.compile(rf"(\d+)_(\d+){IMAGE}", re.I)
LISTED_TEST = re.compile(rf"(\d+){IMAGE}", re.I)
# Kaggle's copy also holds a stray GT-final_test.csv, so its own list comes first.
TEST_LISTS = ("/test.csv", "/gt-final_test.csv")


class GTSRB(ImageDataModule):
    """Reads the official layout or Kaggle's. Both give the same rows in the same order."""

    checksums: ClassVar[dict[str, str]] = {
        "GTSRB_Final_Training_Images.zip": "f33fd80ac59bff73c82d25ab499e03a3",
        "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
        "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
    }

    def __init__(self, keep_every: Annotated[int, whole(1, 30)] = 1, **common: Any) -> None:
        super().__init__(**common)
        self.keep_every = keep_every

    def read(self) -> ImageCorpus:
        files = self.files()
        train, test = _training_images(files), _test_images(files)
        _check_whole(train, test)
        train, test = self._thinned(train), self._thinned(test)
        require(train, f"data.keep_every={self.keep_every} leaves no images here. Lower it.")
        labels, tracks, _ = np.array(list(train)).T
        return ImageCorpus(
            images=decoded_images(
                [*train.values(), *(file for file, _ in test.values())], self.cache_dir
            ),
            labels=np.array([*labels, *(label for _, label in test.values())]),
            classes=[str(label) for label in range(CLASSES)],
            official_test=np.arange(len(train) + len(test)) >= len(train),
            tracks=np.array([*(tracks * CLASSES + labels), *[-1] * len(test)]),
        )

    def _thinned(self, images: dict[Numbers, Value]) -> dict[Numbers, Value]:
        """Every n-th frame of each sign, or every n-th test image."""
        step = self.keep_every
        return {key: value for key, value in images.items() if key[-1] % step == step // 2}


def _numbered(files: list[File], pattern: re.Pattern[str]) -> dict[Numbers, File]:
    """By the numbers in their names. A root may hold an image twice, zipped and unpacked."""
    found: dict[Numbers, File] = {}
    for file in files:
        if match := pattern.search(file.name):
            found.setdefault(tuple(map(int, match.groups())), file)
    return dict(sorted(found.items()))


def _training_images(files: list[File]) -> dict[Numbers, File]:
    images = _numbered(files, TRAIN)
    require(
        images,
        "data.root holds no GTSRB training images. It needs GTSRB/Final_Training/Images/ or "
        "Kaggle's Train/ (torchvision's GTSRB/Training/ is an older, smaller set). "
        "Leave data.root out to download them.",
    )
    for (label, _, _), file in images.items():
        require(label < CLASSES, f"GTSRB has no class {label}. Remove {file.name}.")
    for table in (file for file in files if TRAIN_LIST.search(file.name)):
        for name, numbers, label in _listed(table, LISTED_TRAIN):
            require((label, *numbers) in images, _missing(table, name))
    return images


def _test_images(files: list[File]) -> dict[Numbers, tuple[File, int]]:
    images = _numbered(files, TEST)
    if not images:
        return {}
    tables = [file for end in TEST_LISTS for file in files if file.name.lower().endswith(end)]
    require(
        tables,
        "data.root has GTSRB's test images but not their labels. "
        "Add GT-final_test.csv (from GTSRB_Final_Test_GT.zip) or Kaggle's Test.csv.",
    )
    table = tables[0]
    labels: dict[Numbers, int] = {}
    for name, numbers, label in _listed(table, LISTED_TEST):
        require(numbers in images, _missing(table, name))
        same = labels.setdefault(numbers, label) == label
        require(same, f"{table.name} gives {name} two labels. Keep one.")
    for numbers, file in images.items():
        require(numbers in labels, f"{table.name} has no label for {file.name}. Get a whole copy.")
    return {numbers: (file, labels[numbers]) for numbers, file in images.items()}


def _check_whole(train: dict[Numbers, File], test: dict[Numbers, tuple[File, int]]) -> None:
    """A class's folder takes its own list with it, so no list shows that it is gone."""
    # Only a test set without them shows that classes were left out on purpose.
    wanted = {label for _, label in test.values()} or set(range(CLASSES))
    missing = sorted(wanted - {label for label, _, _ in train})
    require(
        not missing,
        f"data.root lacks the training images of these GTSRB classes: "
        f"{', '.join(map(str, missing))}. Unpack it again, or get a whole copy.",
    )
    if (signs := len({numbers[:2] for numbers in train})) < SIGNS:
        log.warning(
            f"data.root holds only {signs:,} of GTSRB's {SIGNS:,} physical training signs, "
            "so its scores are not the benchmark's"
        )


def _listed(table: File, pattern: re.Pattern[str]) -> list[tuple[str, Numbers, int]]:
    listed = []
    for row in read_table(table.read(), table.name, ["path|filename", "classid"]):
        match, label = pattern.search(row["path"]), row["classid"]
        if not (match and label.isdecimal() and int(label) < CLASSES):
            raise InputError(
                f"{table.name} lists the image {row['path']!r} with class {label!r}. Each row "
                f"needs a GTSRB file name and a class from 0 to {CLASSES - 1}."
            )
        listed.append((row["path"], tuple(map(int, match.groups())), int(label)))
    return listed


def _missing(table: File, name: str) -> str:
    return f"{table.name} lists {name}, which is missing. Get a whole copy."
