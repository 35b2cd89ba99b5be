"""Which of a user's images are samples, and what their folders say about them."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from sefl_lightning.core.errors import require
from sefl_lightning.data.files import File, some_names

log = logging.getLogger(__name__)
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
Placed = list[tuple[File, list[str]]]
"""Images, each with the folders that lead to it."""


@dataclass(frozen=True, slots=True)
class Sample:
    file: File
    label: str
    split: str
    vehicle: str = ""
    drive: str = ""


def composed(text: str) -> str:
    """macOS writes an accent as a character of its own, and other systems do not."""
    return unicodedata.normalize("NFC", text)


def words_in(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@lru_cache(4096)
def split_named(name: str) -> str | None:
    """The one split that a name such as training_set or test_labels.csv speaks of."""
    named = {SPLITS.get(word.removesuffix("set")) for word in words_in(name)} - {None}
    return named.pop() if len(named) == 1 else None


def are_splits(named: Collection[str | None]) -> bool:
    """Alone, "train" or "valid" may as well be a class."""
    return "train" in named and ("val" in named or "test" in named)


def below_wrappers(images: list[File]) -> Placed:
    """Without the folders that hold them all."""
    return _unwrapped([(file, composed(file.name).split("/")[:-1]) for file in images])


def from_class_folders(images: list[File]) -> list[Sample]:
    """CLASS/…/IMAGE, SPLIT/CLASS/…/IMAGE or CLASS/SPLIT/…/IMAGE."""
    everything = below_wrappers(images)
    placed = [(file, folders) for file, folders in everything if folders]
    require(
        placed,
        "data.root needs a folder for each of two or more classes, "
        "or a CSV with the columns path and label.",
    )
    if loose := [file for file, folders in everything if not folders]:
        log.warning(f"Left out {len(loose):,} images in no class folder: {some_names(loose)}")
    if are_splits({split_named(folders[0]) for _, folders in placed}):
        return _from_split_folders(placed)
    inner = [split_named(folders[1]) if folders[1:] else None for _, folders in placed]
    if all(inner) and are_splits(set(inner)):
        _warn_of_classes_one_level_down([[top, *below[:1]] for _, (top, _, *below) in placed])
    else:
        _warn_of_classes_one_level_down([folders[:2] for _, folders in placed])
        inner = [None] * len(placed)
    return [
        Sample(file, folders[0], split or "train")
        for (file, folders), split in zip(placed, inner, strict=True)
    ]


def _from_split_folders(placed: Placed) -> list[Sample]:
    """Each may have wrappers of its own, as in seg_train/seg_train/ or train/images/."""
    parts: dict[str, Placed] = defaultdict(list)
    for file, (top, *below) in placed:
        parts[top].append((file, below))
    trained = [part for top, part in parts.items() if split_named(top) == "train"]
    classes = {below[0] for part in trained for _, below in _unwrapped(part) if below}
    samples = []
    for top, part in parts.items():
        part, split = _unwrapped(part, classes), split_named(top)
        if not split and not any(below for _, below in part):
            files = [file for file, _ in part]
            log.warning(f"Left out {len(files):,} images with no class: {some_names(files)}")
            continue
        for file, below in part:
            require(
                split and below,
                f"{file.name} is not in train/CLASS/, val/CLASS/ or test/CLASS/, with a class "
                "that has training images. Move it, or take it out.",
            )
            samples.append(Sample(file, below[0], str(split)))
    _warn_of_classes_one_level_down(
        [below[:2] for part in trained for _, below in _unwrapped(part, classes)]
    )
    return samples


def _warn_of_classes_one_level_down(paths: list[list[str]]) -> None:
    subfolders: dict[str, set[str]] = defaultdict(set)
    for top, *inner in paths:
        subfolders[top].update(inner)
    top, below = max(subfolders.items(), key=lambda entry: len(entry[1]))
    if len(below) > 1:
        log.warning(
            f"Taking {top} as a class, and its subfolders such as {min(below)} as part of it. If "
            "those are the classes, point data.root deeper, or list the images in a CSV."
        )


def _unwrapped(placed: Placed, classes: Collection[str] = ()) -> Placed:
    """From where the paths first part ways, or name a class. An image above that is a stray."""
    depth = 0
    while len(names := {path[depth] for _, path in placed if len(path) > depth}) == 1:
        # With trains among the classes, train/train/ may be a wrapper or a class.
        name, inner = names.pop(), {path[depth + 1] for _, path in placed if len(path) > depth + 1}
        if name in classes and not (split_named(name) and inner.intersection(classes)):
            break
        depth += 1
    return [(file, path[depth:]) for file, path in placed]
