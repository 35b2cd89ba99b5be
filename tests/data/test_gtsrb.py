import hashlib
import io
from functools import wraps

import numpy as np
import pytest
from PIL import Image

from sefl_lightning.core.errors import InputError
from sefl_lightning.data import image_cache
from sefl_lightning.data.gtsrb import GTSRB


@pytest.fixture
def read(tmp_path):
    return lambda root, **keys: GTSRB(cache_dir=tmp_path / "cache", root=root, **keys)


def in_three_zips(files):
    parts = {"Training": "Final_Training", "Test": "Final_Test", "GT": "GT-final_test.csv"}
    return {
        f"{name}.zip": {k: v for k, v in files.items() if part in k} for name, part in parts.items()
    }


def test_every_layout_gives_the_same_data_with_labels_by_name(read, save, official, kaggle):
    for name, files in in_three_zips(official).items():
        zips = save(f"zips/{name}", files).parent
    twice = kaggle | {name.lower(): content for name, content in kaggle.items() if "/" in name}
    roots = [zips, save("official", official), save("kaggle", kaggle), save("kaggle.zip", twice)]
    assert len({read(root).digest for root in roots}) == 1
    corpus = read(zips).corpus
    assert corpus.labels.tolist() == [0] * 12 + [2] * 12 + [10] * 12 + [10, 0, 2, 2]
    original = Image.open(io.BytesIO(kaggle["Test/00003.png"])).resize(
        (32, 32), Image.Resampling.BILINEAR
    )
    assert (corpus.images.batch(np.array([39]), 32)[0] == np.asarray(original)).all()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.upper(),
        lambda text: "My labels\n\n" + text.replace("\n", "\n,\n"),
        lambda text: text.replace(",", "\t").replace("/", "\\"),
    ],
)
def test_labels_as_people_save_them(read, save, kaggle, saved):
    resaved = kaggle | {"Test.csv": saved(kaggle["Test.csv"].decode()).encode()}
    assert read(save("a", resaved)).digest == read(save("b", kaggle)).digest


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"Train/2/00002_00001_00001.png": None}, "00002_00001_00001.png, which is missing"),
        ({"Test/00001.png": None}, "00001.png, which is missing"),
        ({"Test/00001.png": b"\x89PNG\r\n\x1a\n"}, "00001.png is not a readable image"),
        ({"Test.csv": None}, "not their labels"),
        ({"Test.csv": b"ClassId,Path\n0,Test/00001.png\n"}, "no label for .*00000.png"),
        ({"Test.csv": b"ClassId,Path\n43,Test/00001.png\n"}, "class from 0 to 42"),
        ({"Test.csv": b"Width,Path\n"}, "no header with"),
    ],
)
def test_a_damaged_copy_is_refused_and_leaves_nothing(read, save, kaggle, tmp_path, change, cause):
    files = {name: content for name, content in (kaggle | change).items() if content is not None}
    with pytest.raises(InputError, match=cause):
        read(save("data", files)).read()
    assert not [path for path in tmp_path.glob("cache/*/*") if path.suffix != ".lock"]


@pytest.mark.parametrize(("gone", "classes"), [(["/00002/"], ": 2\\."), (["Test"], ": 1, 3, 4")])
def test_a_copy_that_lacks_classes_is_refused(read, save, official, gone, classes):
    files = {name: own for name, own in official.items() if not any(map(name.count, gone))}
    with pytest.raises(InputError, match=f"lacks the training images of .*{classes}"):
        read(save("data", files), split="track").read()


def test_a_part_of_the_benchmark_says_so_and_keeps_its_copies(read, save, kaggle, caplog):
    copied = kaggle | {"Train/0/00000_00000_00000.png": kaggle["Test/00001.png"]}
    assert len(read(save("data", copied)).corpus.labels) == 40
    assert "only 9 of GTSRB's 1,307" in caplog.text


def test_new_decoding_code_does_not_use_the_old_pixels(read, save, kaggle, monkeypatch):
    root, decode = save("data", kaggle), image_cache.decode
    before = read(root).digest
    monkeypatch.setattr(image_cache, "decode", lambda *file: decode(*file).rotate(180))
    monkeypatch.setattr(image_cache, "source_digest", lambda _: "edited")
    assert read(root).digest != before


def test_torchvisions_older_set_and_a_cut_zip_are_refused(read, save, official):
    older = {
        name.replace("Final_Training/Images", "Training"): data for name, data in official.items()
    }
    with pytest.raises(InputError, match="older, smaller set"):
        read(save("older", older)).read()
    cut = save("cut.zip", official)
    cut.write_bytes(cut.read_bytes()[:-200])
    with pytest.raises(InputError, match="not a whole zip"):
        read(cut).read()


def test_images_are_decoded_once_and_again_if_the_cache_is_damaged(
    read, save, kaggle, tmp_path, monkeypatch
):
    root, rows, decoded = save("data", kaggle), np.arange(40), []
    first = read(root).corpus.images.batch(rows, 16)
    decode = image_cache.decode
    counting = wraps(decode)(lambda *file: decoded.append(file) or decode(*file))
    monkeypatch.setattr(image_cache, "decode", counting)
    assert (read(root).corpus.images.batch(rows, 16) == first).all() and not decoded
    for suffix in ("pixels", "json"):
        (entry,) = tmp_path.glob(f"cache/images/*.{suffix}")
        entry.write_bytes(entry.read_bytes().replace(b"1", b"2"))
        assert (read(root).corpus.images.batch(rows, 16) == first).all()
    assert len(decoded) >= 80


def test_the_track_split_never_shows_a_sign_on_both_sides(read, real_data):
    data = read(real_data / "gtsrb-sixth.zip", split="track")
    tracks, split = data.corpus.tracks, data.split
    assert len(set(tracks) - {-1}) == 1307
    assert not set(tracks[split.test]) & {*tracks[split.train], *tracks[split.val]}
    assert len(set(data.corpus.labels[split.test])) == 43
    assert len(split.test) == pytest.approx(6535 / 10, rel=0.05)


def test_keep_every_thins_frames_and_test_images(read, save, kaggle):
    corpus = read(save("data", kaggle), keep_every=2).corpus
    assert corpus.labels.tolist() == [0] * 6 + [2] * 6 + [10] * 6 + [0, 2]


def test_download(read, save, official, server, tmp_path, monkeypatch):
    served = {
        name: save(f"served/{name}", files) for name, files in in_three_zips(official).items()
    }
    checksums = {name: hashlib.md5(path.read_bytes()).hexdigest() for name, path in served.items()}
    downloads = tmp_path / "cache" / "downloads" / "gtsrb"
    for wrong, cause in (({"GT.zip": "0" * 32}, "wrong checksum"), ({"Absent.zip": ""}, "404")):
        monkeypatch.setattr(GTSRB, "checksums", wrong)
        with pytest.raises(InputError, match=f"{cause}.*data.root=FOLDER"):
            read(None, url=server).read()
        assert not list(downloads.iterdir())
    monkeypatch.setattr(GTSRB, "checksums", checksums)
    expected = read(save("folder", official)).digest
    assert read(None, url=server).digest == expected
    for path in served.values():
        path.unlink()
    assert read(None, url=server).digest == expected
