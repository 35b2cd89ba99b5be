import gzip
import struct

import numpy as np
import pytest

from sefl_lightning.core.errors import InputError
from sefl_lightning.data.mnist import MNIST


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def files():
    images = np.arange(5 * 28 * 28).reshape(5, 28, 28).astype(np.uint8)
    return {
        "raw/train-images-idx3-ubyte.gz": gzip.compress(idx(images[:3])),
        "raw/train-labels.idx1-ubyte": idx(np.array([7, 1, 9], np.uint8)),
        "raw/t10k-images-idx3-ubyte": idx(images[3:]),
        "raw/t10k-labels-idx1-ubyte": idx(np.array([0, 4], np.uint8)),
    }


def test_idx_files_packed_or_not(save, files, tmp_path):
    data = MNIST(tmp_path, save("mnist", files))
    assert data.corpus.labels.tolist() == [7, 1, 9, 0, 4]
    assert data.split.test.tolist() == [3, 4]
    assert data.corpus.images.batch(np.array([4]), 28)[0, 1, 2, 0] == (4 * 784 + 28 + 2) % 256


@pytest.mark.parametrize("name", ["raw/train-images-idx3-ubyte.gz", "raw/t10k-images-idx3-ubyte"])
def test_a_cut_file_is_named(save, files, tmp_path, name):
    with pytest.raises(InputError, match=f"{name} is corrupt"):
        MNIST(tmp_path, save("mnist", files | {name: files[name][:-20]})).read()


def test_the_real_files(real_data, tmp_path):
    data = MNIST(tmp_path, real_data / "mnist")
    assert [len(rows) for rows in vars(data.split).values()] == [48_000, 12_000, 10_000]
    assert data.corpus.labels[:5].tolist() == [5, 0, 4, 1, 9]
