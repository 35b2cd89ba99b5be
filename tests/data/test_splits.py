import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sefl_lightning.data.augmentation import Augmentation, augment
from sefl_lightning.data.splits import Corpus, split_corpus

ROWS = np.arange(900)
CORPUS = Corpus(ROWS // 10 % 3, list("abc"), ROWS >= 800, tracks=ROWS // 10)


@given(st.sampled_from(["official", "random", "track"]), st.floats(0, 0.9), st.integers(0, 99))
def test_parts_never_overlap_and_the_official_test_is_never_trained_on(name, fraction, seed):
    split = split_corpus(CORPUS, name, fraction, seed)
    together = np.sort(np.concatenate([split.train, split.val, split.test]))
    assert together.tolist() == list(range(900 if name == "official" else 800))
    assert max([*split.train, *split.val]) < 800
    assert abs(len(split.val) - fraction * (len(split.val) + len(split.train))) <= 1


def test_views_stay_within_their_limits_and_never_flip_unasked():
    angle, gain, flip = Augmentation(10, 0.2).draw(np.random.default_rng(0), 2000).T
    assert 9.9 < np.abs(angle).max() <= 10 and 0.19 < np.abs(gain - 1).max() <= 0.2
    assert not flip.any()


def test_a_view_is_turned_dimmed_and_flipped():
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    view = np.asarray(augment(Image.fromarray(pixels), 90, 0.5, 1))
    assert np.abs(view - np.fliplr(np.rot90(pixels)) / 2).max() <= 1
