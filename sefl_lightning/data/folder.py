"""A user's own images: in class folders, or listed in a CSV."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from sefl_lightning.core.checks import whole
from sefl_lightning.core.errors import require
from sefl_lightning.core.limits import MAX_IMAGE_SIZE
from sefl_lightning.data import listing
from sefl_lightning.data.datamodule import ImageDataModule
from sefl_lightning.data.decoding import IMAGE_SUFFIXES
from sefl_lightning.data.files import File, visible_files
from sefl_lightning.data.image_cache import decoded_images
from sefl_lightning.data.listing import Sample
from sefl_lightning.data.splits import ImageCorpus
from sefl_lightning.storage.tables import MissingHeader, read_table

log = logging.getLogger(__name__)
TABLE_SUFFIXES = (".csv", ".tsv")
MAX_CLASSES, CLASSES_SHOWN = 5_000, 12


class ImageFolder(ImageDataModule):
    def __init__(
        self, shrink_to: Annotated[int, whole(8, 4 * MAX_IMAGE_SIZE)], **common: Any
    ) -> None:
        super().__init__(**common)
        self.shrink_to = shrink_to

    def read(self) -> ImageCorpus:
        samples = self._samples()
        in_test = self._test_rows(samples)
        trained = [sample for sample, test in zip(samples, in_test, strict=True) if not test]
        classes = _numbered(sample.label for sample in samples)
        _check_classes(classes, {sample.label for sample in trained})
        counts = Counter(sample.label for sample in samples)
        shown = ", ".join(f"{name} ({counts[name]:,})" for name in list(classes)[:CLASSES_SHOWN])
        log.info(f"{len(classes):,} classes: {shown}{', …' * (len(classes) > CLASSES_SHOWN)}")
        vehicles = _vehicles(trained)
        return ImageCorpus(
            images=decoded_images(
                [sample.file for sample in samples], self.cache_dir, self.shrink_to
            ),
            labels=np.array([classes[sample.label] for sample in samples]),
            classes=list(classes),
            official_test=in_test,
            seen_by=np.array([vehicles.get(sample.vehicle, -1) for sample in samples]),
            vehicles=list(vehicles),
        )

    def _samples(self) -> list[Sample]:
        require(self.root is not None, "data=folder needs data.root: a folder, a zip or a CSV.")
        root = Path(str(self.root)).expanduser().absolute()
        names_table = root.suffix.lower() in TABLE_SUFFIXES and root.is_file()
        top = root.parent if names_table else root
        files = visible_files(top)
        images = [file for file in files if file.name.lower().endswith(IMAGE_SUFFIXES)]
        require(images, f"There are no images in {top}. Point data.root at their folder or zip.")
        images.sort(key=lambda file: listing.composed(file.name))
        if names_table:
            tables = [file for file in files if file.name == root.as_posix()]
        else:
            tables = _label_tables(files, images)
        if strays := len(files) - len(images) - len(tables):
            log.info(f"Passed over {strays:,} files that are not images")
        if not tables:
            return listing.from_class_folders(images)
        log.info(f"Labels come from {', '.join(table.name for table in tables)}")
        return listing.from_tables(tables, images)

    def _test_rows(self, samples: list[Sample]) -> np.ndarray:
        splits = np.array([sample.split for sample in samples])
        if "val" in splits and "test" in splits:
            log.info(
                "The val images join the training images, of which vehicles keep their own share"
            )
        elif "val" in splits:
            log.info("There is no test set, so the val images are the test set")
            return splits == "val"
        elif "test" not in splits and self.split_name == "official":
            log.info("There is no test set, so a random tenth is held out (data.split=random)")
            self.split_name = "random"
        return splits == "test"


def _label_tables(files: list[File], images: list[File]) -> list[File]:
    """Those above or beside all the images that have a path and a label column."""
    shared = posixpath.commonpath([file.name for file in images])
    tables = []
    for file in files:
        folder = posixpath.dirname(file.name)
        if file.name.lower().endswith(TABLE_SUFFIXES) and f"{shared}/".startswith(folder + "/"):
            try:
                rows = read_table(file.read(), file.name, listing.COLUMNS)
            except MissingHeader as error:
                log.warning(f"Passed over a table: {error}")
                continue
            if rows and list(rows[0]) == ["path", "label", "confidence"]:
                log.warning(f"Passed over {file.name}, which holds predictions")
            else:
                tables.append(file)
    return tables


def _numbered(names: Iterable[str]) -> dict[str, int]:
    """In natural order, with 2 before 10."""

    def key(name: str) -> tuple[list[Any], str]:
        parts = re.split(r"([0-9]{1,18})", name)
        return [int(part) if position % 2 else part for position, part in enumerate(parts)], name

    spellings: dict[str, str] = {}
    for name in sorted(set(names), key=key):
        first = spellings.setdefault(name.casefold().removesuffix(".0"), name)
        require(
            first == name,
            f"{first!r} and {name!r} may be one name or two. Spell them alike, or rename one.",
        )
    return {name: number for number, name in enumerate(spellings.values())}


def _check_classes(classes: dict[str, int], trained: set[str]) -> None:
    require(
        2 <= len(classes) <= MAX_CLASSES,
        f"data.root has {len(classes):,} classes, not 2 to {MAX_CLASSES:,}. Check its labels.",
    )
    for name in classes:
        require(
            name in trained,
            f"The class {name!r} has test images only. Correct it, or add training images.",
        )


def _vehicles(trained: list[Sample]) -> dict[str, int]:
    vehicles = _numbered(sample.vehicle for sample in trained if sample.vehicle)
    for sample in trained if vehicles else ():
        require(
            sample.vehicle, f"{sample.file.name} has no vehicle, but other images do. Fill it in."
        )
    return vehicles
