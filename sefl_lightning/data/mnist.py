"""MNIST (LeCun, Cortes and Burges), from its four IDX files."""

import gzip
import re
import zlib
from typing import ClassVar

import numpy as np

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.data.datamodule import ImageDataModule
from sefl_lightning.data.files import File
from sefl_lightning.data.images import Images
from sefl_lightning.data.splits import ImageCorpus

UNSIGNED_BYTES = 0x0800


class MNIST(ImageDataModule):
    checksums: ClassVar[dict[str, str]] = {
        "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    }

    def read(self) -> ImageCorpus:
        files = self.files()
        images, labels = [], []
        for part in ("train", "t10k"):
            images.append(_read_idx(files, f"{part}-images", 3))
            labels.append(_read_idx(files, f"{part}-labels", 1))
            require(
                len(images[-1]) == len(labels[-1]) and labels[-1].max(initial=0) < 10,
                f"MNIST's {part} labels do not fit its images. Get a fresh copy.",
            )
        return ImageCorpus(
            images=Images.from_array(np.concatenate(images)[..., None]),
            labels=np.concatenate(labels).astype(np.int64),
            classes=list("0123456789"),
            official_test=np.repeat([False, True], [len(part) for part in labels]),
        )


def _read_idx(files: list[File], stem: str, dimensions: int) -> np.ndarray:
    pattern = re.compile(rf"/{stem}[-.]idx{dimensions}-ubyte(\.gz)?$", re.I)
    file = next((file for file in files if pattern.search(file.name)), None)
    if file is None:
        raise InputError(
            f"data.root has no {stem}-idx{dimensions}-ubyte.gz. "
            "Add it, or leave data.root out to download MNIST."
        )
    try:
        content = gzip.decompress(file.read()) if file.name.lower().endswith(".gz") else file.read()
        magic, *shape = np.frombuffer(content, ">u4", 1 + dimensions).tolist()
        if magic != UNSIGNED_BYTES + dimensions:
            raise ValueError("not IDX")
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{file.name} is corrupt ({error}). Get a fresh copy.") from None
