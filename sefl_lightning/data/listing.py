"""Which of a user's files are samples: by their class folders, or by a CSV that lists them."""

import logging
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.data.files import File
from sefl_lightning.storage.tables import read_table

log = logging.getLogger(__name__)
COLUMNS = ("path|file|filename|filepath|image", "label|class")
OPTIONAL_COLUMNS = ("vehicle|vehicle_id|client|client_id", "split")
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, slots=True)
class Sample:
    file: File
    label: str
    split: str
    vehicle: str = ""


def composed(text: str) -> str:
    """macOS writes an accent as a character of its own, and other systems do not."""
    return unicodedata.normalize("NFC", text)


def split_named(name: str) -> str | None:
    """The one split that a name such as training_set or test_labels.csv speaks of."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    named = {SPLITS.get(word.removesuffix("set")) for word in words} - {None}
    return named.pop() if len(named) == 1 else None


def from_class_folders(images: list[File]) -> list[Sample]:
    """CLASS/…/IMAGE or SPLIT/CLASS/…/IMAGE, below whatever folders hold them all."""
    paths = [composed(file.name).split("/")[:-1] for file in images]
    depth = _shared_depth(paths)
    placed = [
        (file, path[depth:]) for file, path in zip(images, paths, strict=True) if path[depth:]
    ]
    subfolders: dict[str, set[str]] = defaultdict(set)
    for _, (top, *below) in placed:
        subfolders[top].update(below[:1])
    require(
        subfolders,
        "data.root needs a folder for each of two or more classes, "
        "or a CSV with the columns path and label.",
    )
    if loose := len(images) - len(placed):
        log.warning(f"Left out {loose:,} images that are in no class folder")
    splits = {top: split_named(top) for top in subfolders}
    named = set(splits.values())
    if not ("train" in named and named & {"val", "test"}):
        _warn_of_classes_one_level_down(subfolders)
        return [Sample(file, folders[0], "train") for file, folders in placed]
    samples = []
    for file, (top, *below) in placed:
        if not ((split := splits[top]) and below):
            raise InputError(
                f"{file.name} is not in train/CLASS/, val/CLASS/ or test/CLASS/. "
                "Move it, or take it out."
            )
        samples.append(Sample(file, below[0], split))
    return samples


def _warn_of_classes_one_level_down(subfolders: dict[str, set[str]]) -> None:
    top, below = max(subfolders.items(), key=lambda entry: len(entry[1]))
    if len(below) > 1:
        log.warning(
            f"Taking {top} as a class, and its subfolders such as {min(below)} as part of it. If "
            "those are the classes, point data.root deeper, or list the images in a CSV."
        )


def _shared_depth(paths: list[list[str]]) -> int:
    """How many folders deep the paths first part ways. An image above that is a stray."""
    depth = 0
    while len({path[depth] for path in paths if len(path) > depth}) == 1:
        depth += 1
    return depth


def from_tables(tables: list[File], images: list[File]) -> list[Sample]:
    finder = _Finder(images)
    samples: dict[str, Sample] = {}
    for table in tables:
        for sample in _listed(table, finder):
            require(
                samples.setdefault(sample.file.name, sample) == sample,
                f"{table.name} lists {sample.file.name} again with another label, vehicle or "
                "split. Keep one row.",
            )
    if unlisted := len(images) - len(samples):
        log.warning(f"Left out {unlisted:,} images that no table lists")
    return sorted(samples.values(), key=lambda sample: composed(sample.file.name))


def _listed(table: File, finder: "_Finder") -> Iterator[Sample]:
    folder, name = posixpath.split(table.name)
    own_split = split_named(name) or "train"
    for row in read_table(table.read(), table.name, COLUMNS, OPTIONAL_COLUMNS):
        path, split = row["path"], row.get("split", own_split).lower()
        require(
            path and row["label"],
            f"{table.name} has a row without a path or label: {row}. Fill it in.",
        )
        require(
            split in SPLITS,
            f"{table.name} gives {path} the split {split!r}. Write train, val or test.",
        )
        file = finder.find(path, folder, table.name)
        yield Sample(file, composed(row["label"]), SPLITS[split], composed(row.get("vehicle", "")))


class _Finder:
    """A listed path may be relative to its table, only a file's name, or from another machine."""

    def __init__(self, images: list[File]) -> None:
        self._by_path = {composed(file.name): file for file in images}
        self._by_name = defaultdict(list)
        for path in self._by_path:
            self._by_name[posixpath.basename(path).lower()].append(path)

    def find(self, listed: str, folder: str, table: str) -> File:
        path = posixpath.normpath(composed(posixpath.join(folder, listed.replace("\\", "/"))))
        if path in self._by_path:
            return self._by_path[path]
        # Whatever matches must end as the listed path does, as far as it lies below the table.
        wanted, below = (
            "/" + composed(listed).replace("\\", "/").lower().removeprefix("./"),
            len(composed(folder)),
        )
        matches = [
            own
            for own in self._by_name.get(posixpath.basename(wanted), [])
            if own.lower().endswith(wanted) or wanted.endswith(own[below:].lower())
        ]
        if len(matches) == 1:
            return self._by_path[matches[0]]
        problem = (
            f"could be {matches[0]} or {matches[1]}"
            if matches
            else "is not an image in or below the table's folder"
        )
        raise InputError(
            f"{table} lists {listed}, which {problem}. Give its path from the table's folder."
        )
