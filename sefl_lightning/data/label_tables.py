"""The samples that a user's CSV files list."""

import logging
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.data.files import File, some_names
from sefl_lightning.data.listing import (
    SPLITS,
    Sample,
    are_splits,
    below_wrappers,
    composed,
    split_named,
    words_in,
)
from sefl_lightning.storage.tables import (
    MissingHeader,
    name_unread_columns,
    read_table,
    without_summaries,
)


def _with_ids(*names: str) -> str:
    return "|".join(
        name + end for name in names for end in ("", "_id", "id", "name", "no", "number")
    )


log = logging.getLogger(__name__)
COLUMNS = ("path|file|filename|filepath|image|imagepath|imagename|imagefile|img", "label|class")
OPTIONAL_COLUMNS = (
    _with_ids("vehicle", "client") + "|carid",
    _with_ids("drive", "track", "sequence", "seq", "trip", "clip", "video", "recording"),
    "split",
)
OTHER_SPLIT_COLUMNS = ("set", "subset", "partition", "usage", "phase")
SPLIT_FLAG = re.compile(r"is[\W_]?(train|test)(ing)?")
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
NO_LABEL = ("", "?", "na", "n/a", "#n/a", "<na>", "nan")
GUESSES = {"submission", "submissions", "submit", "prediction", "predictions", "pred", "preds"}
EXAMPLES = {"sample", "example", "template", "placeholder", "dummy", "baseline", "output"}


@dataclass(frozen=True)
class Table:
    name: str
    rows: list[dict[str, str]]

    @classmethod
    def read(cls, file: File) -> "Table":
        rows = read_table(file.read(), file.name, COLUMNS, OPTIONAL_COLUMNS)
        return cls(file.name, without_summaries(rows, file.name, ["path"]))

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.name)

    @property
    def split(self) -> str | None:
        return split_named(posixpath.basename(self.name))


def label_tables(files: list[File], images: list[File]) -> list[Table]:
    """Those above or beside all the images, or else those that share them out folder by folder."""
    shared = posixpath.commonpath([file.name for file in images]) + "/"
    above = [file for file in files if shared.startswith(posixpath.dirname(file.name) + "/")]
    below = [file for file in files if not shared.startswith(posixpath.dirname(file.name) + "/")]
    tables = _with_true_labels(above)
    if not tables and _cover([file.name for file in below], images):
        tables, below = _with_true_labels(below), []
        require(
            not tables or _cover([table.name for table in tables], images),
            f"Only some folders of {shared} have a table of labels. Add one to each, or to none.",
        )
    if below:
        log.warning(f"Passed over tables that are not above all the images: {some_names(below)}")
    return tables


def _cover(tables: list[str], images: list[File]) -> bool:
    folders = {posixpath.dirname(name) for name in tables}
    return all(
        any(own[: end.start()] in folders for end in re.finditer("/", own + "/"))
        for own in {posixpath.dirname(file.name) for file in images}
    )


def _with_true_labels(files: list[File]) -> list[Table]:
    tables = []
    for file in files:
        try:
            tables.append(Table.read(file))
        except MissingHeader as error:
            log.warning(f"Passed over a table: {error}")
    kept = []
    for table in tables:
        if _holds_guesses(table, tables):
            log.warning(f"Passed over {table.name}, which holds predictions or placeholders")
        else:
            kept.append(table)
    # One label throughout is a placeholder, unless the tables or the folders go class by class.
    if any(len({row["label"] for row in table.rows}) > 1 for table in kept):
        for table in list(filter(_has_one_unexplained_label, kept)):
            log.warning(f"Passed over {table.name}, as all its rows have one placeholder label")
            kept.remove(table)
    return kept


def _holds_guesses(table: Table, tables: list[Table]) -> bool:
    words = set(words_in(posixpath.basename(table.name)))
    return bool(
        words & GUESSES
        or (words & EXAMPLES and not table.split and any(own.split == "train" for own in tables))
        or (table.rows and list(table.rows[0]) == ["path", "label", "confidence"])
    )


def _has_one_unexplained_label(table: Table) -> bool:
    labels = {row["label"].casefold() for row in table.rows}
    if len(labels) != 1 or len(table.rows) == 1 or table.split == "train":
        return False
    # A vehicle may well have seen one class only.
    if "vehicle" in table.rows[0] and not table.split:
        return False
    label, stem = labels.pop(), posixpath.splitext(table.name)[0]
    names = [*stem.split("/")[-2:], *re.split(r"[/\\]", table.rows[0]["path"])[:-1]]
    word = re.compile(rf"(?<![^\W_]){re.escape(label)}(?![^\W_])")
    return not (label and any(word.search(name.casefold()) for name in names))


def from_tables(tables: list[Table], images: list[File]) -> list[Sample]:
    log.info(f"Labels come from {', '.join(table.name for table in tables)}")
    finder = _Finder(images)
    listed = [(table, sample) for table in tables for sample in _listed(table, finder)]
    by_folder = _splits_by_folder([sample for _, sample in listed])
    samples: dict[str, Sample] = {}
    for table, sample in listed:
        sample = replace(sample, split=sample.split or by_folder.get(sample.file.name, "train"))
        require(
            samples.setdefault(sample.file.name, sample) == sample,
            f"{table.name} lists {sample.file.name} again with another label, vehicle, drive or "
            "split. Keep one row.",
        )
    if unlisted := [file for file in images if file.name not in samples]:
        log.warning(
            f"Left out {len(unlisted):,} images that no table lists: {some_names(unlisted)}"
        )
    if moved := [
        sample.file
        for name, sample in samples.items()
        if sample.split == "train" and by_folder.get(name) == "test"
    ]:
        log.warning(
            f"A table makes {len(moved):,} images in a test folder training images: "
            f"{some_names(moved)}"
        )
    return sorted(samples.values(), key=lambda sample: composed(sample.file.name))


def _splits_by_folder(samples: list[Sample]) -> dict[str, str]:
    """By each image's first folder that names a split, and is not that of its class."""
    placed = below_wrappers([sample.file for sample in samples])
    loose, exact = {}, {}
    for sample, (file, folders) in zip(samples, placed, strict=True):
        if sample.label.lower() in (lower := [folder.lower() for folder in folders]):
            del folders[len(lower) - 1 - lower[::-1].index(sample.label.lower())]
        loose[file.name] = next(filter(None, map(split_named, folders)), "")
        exact[file.name] = next(filter(None, (SPLITS.get(own.lower()) for own in folders)), "")
    if all(loose.values()) and are_splits(set(loose.values())):
        return loose
    # Among other folders, test_drive/ is just a drive.
    named = set(exact.values())
    in_use = are_splits(named) or {"test", ""} <= named
    return {name: split for name, split in exact.items() if split and in_use}


def _listed(table: Table, finder: "_Finder") -> Iterator[Sample]:
    """A sample's split is empty if neither a column nor the table's name gives it."""
    column = _split_column(table)
    name_unread_columns(table.rows, table.name, ["path", "label", "vehicle", "drive", column or ""])
    if column not in (None, "split"):
        log.info(f"The column {column} of {table.name} gives the split")
    own_split = table.split or ""
    for row in table.rows:
        require(
            row["path"] and row["label"].lower() not in NO_LABEL,
            f"{table.name} has a row without a path or label: {row}. Fill it in, or delete it.",
        )
        split = _split_in(column, row[column]) if column else own_split
        if split is None:
            raise InputError(
                f"{table.name} gives {row['path']} the split {row[str(column)]!r} in its column "
                f"{column}. Write train, val or test, in a column named split."
            )
        label, vehicle, drive = (
            composed(row.get(own, "")) for own in ("label", "vehicle", "drive")
        )
        yield Sample(
            finder.find(row["path"], table.folder, table.name), label, split, vehicle, drive
        )


def _split_column(table: Table) -> str | None:
    """Under any name, it is known by what it holds."""
    header = table.rows[0] if table.rows else {}
    if "split" in header:
        return "split"
    found = []
    for column in sorted(header.keys() - {"", "path", "label", "vehicle", "drive"}):
        named: Counter[str | None] = Counter()
        for cell, count in Counter(row[column] for row in table.rows).items():
            named[_split_in(column, cell)] += count
        mostly = 2 * named.pop(None, 0) < len(table.rows)
        expected = column in OTHER_SPLIT_COLUMNS or SPLIT_FLAG.fullmatch(column)
        if (expected and named) or (mostly and len(named) > 1 and not table.split):
            found.append(column)
    splits = {tuple(_split_in(column, row[column]) for row in table.rows) for column in found}
    require(
        len(splits) <= 1,
        f"In {table.name}, {' and '.join(found)} give different splits. Name the right one split.",
    )
    return found[0] if found else None


def _split_in(column: str, cell: str) -> str | None:
    if (flag := SPLIT_FLAG.fullmatch(column)) and cell.lower() in FLAGS:
        return "train" if FLAGS[cell.lower()] == (flag[1] == "train") else "test"
    return split_named(cell)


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
