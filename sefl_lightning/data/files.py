"""One view of a data root, be it a folder, a zip or a folder of zips. Nothing is unpacked."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sefl_lightning.errors import InputError, require

MAX_FILE_BYTES = 256 * 2**20


@dataclass(frozen=True, slots=True)
class File:
    name: str
    """The whole path, with forward slashes. A zip counts as a folder."""
    size: int
    version: int
    """Changes when the content does: a checksum in a zip, the time of change in a folder."""
    load: Callable[[], bytes]

    def read(self) -> bytes:
        require(
            self.size <= MAX_FILE_BYTES,
            f"{self.name} is over the limit of {MAX_FILE_BYTES >> 20} MiB a file. Remove it.",
        )
        try:
            return self.load()
        except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise InputError(f"Cannot read {self.name} ({error}). Get a fresh copy.") from None


def list_files(root: Path) -> list[File]:
    require(root.exists(), f"data.root={root} does not exist. Point it at a folder or a zip.")
    root = root.absolute()
    if root.is_file():
        return list(_in_zip(root))
    files = list(_in_folder(root))
    for path in sorted(root.iterdir()):
        if path.suffix.lower() == ".zip" and not path.name.startswith("."):
            files.extend(_in_zip(path))
    return files


def _in_folder(root: Path) -> Iterator[File]:
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders.sort()
        for name in sorted(names):
            path = os.path.join(folder, name)
            if os.path.isfile(path):
                stat = os.stat(path)
                load = partial(_read_bytes, path)
                yield File(path.replace(os.sep, "/"), stat.st_size, stat.st_mtime_ns, load)


def _read_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _in_zip(path: Path) -> Iterator[File]:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise InputError(f"{path} is not a whole zip file. Get a fresh copy.") from None
    for entry in archive.infolist():
        if not entry.is_dir():
            name = path.as_posix() + "/" + entry.filename.replace("\\", "/")
            yield File(name, entry.file_size, entry.CRC, partial(archive.read, entry))
