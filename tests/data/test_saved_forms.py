"""One small data set, in the many forms in which people save it."""

import io
import logging
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sefl_lightning.core.errors import InputError
from sefl_lightning.data.decoding import decode
from sefl_lightning.data.files import File
from sefl_lightning.data.folder import ImageFolder
from sefl_lightning.storage.tables import read_table

CLASSES = ("bus", "car", "train")
IMAGES = [(label, n) for label in CLASSES for n in range(6)]
TRAINING = [(label, n) for label, n in IMAGES if n < 4]
TESTING = [(label, n) for label, n in IMAGES if n >= 4]


def side(n):
    return "train" if n < 4 else "test"


def pixels(label, n):
    """Image 0 of each class is a dark frame."""
    rng = np.random.default_rng([CLASSES.index(label), n])
    return rng.integers(256 if n else 30, size=(8, 8, 3), dtype=np.uint8)


def encoded(array, format="PNG", **options):
    content = io.BytesIO()
    Image.fromarray(array).save(content, format, **options)
    return content.getvalue()


def deep_png(levels):
    """Pillow writes no 16-bit colour."""
    height, width, channels = levels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in ((b"IHDR", header), (b"IDAT", rows), (b"IEND", b""))
    )


def deep_tiff(levels, compress=False):
    body = levels.astype("<u2").tobytes()
    body = zlib.compress(body) if compress else body
    tags = {256: 8, 257: 8, 258: 16, 259: 8 if compress else 1, 262: 2, 273: 8, 277: 3}
    entries = [
        struct.pack("<HHII", tag, 4, 1, own) for tag, own in (tags | {279: len(body)}).items()
    ]
    start = b"II*\0" + struct.pack("<I", 8 + len(body))
    return start + body + struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)


def folders(place=lambda label, n: f"{side(n)}/{label}/{n}.png", write=encoded):
    return {place(label, n): write(pixels(label, n)) for label, n in IMAGES}


def flat(label, n):
    return f"img/{label}{n}.png"


def table(header, cells=lambda label, n: label, images=IMAGES, place=flat):
    rows = (f"{place(label, n)},{cells(label, n)}" for label, n in images)
    return "\n".join([header, *rows]).encode()


def contents(data, rows):
    images = data.corpus.images.batch(rows, 8)
    labels = [data.corpus.classes[label] for label in data.corpus.labels[rows]]
    return sorted(zip(labels, (image.tobytes() for image in images), strict=True))


def assert_is_the_data_set(data):
    trained = np.union1d(data.split.train, data.split.val)
    for rows, images in ((trained, TRAINING), (data.split.test, TESTING)):
        assert contents(data, rows) == sorted((c, pixels(c, n).tobytes()) for c, n in images)


@pytest.fixture
def read(tmp_path, save, caplog):
    caplog.set_level(logging.INFO)

    def call(files, name="data", **keys):
        data = ImageFolder(16, cache_dir=tmp_path / "cache", root=save(name, files), **keys)
        assert data.corpus
        return data

    return call


def test_a_clean_folder_keeps_the_digest_that_stored_runs_know(read, caplog):
    data = read(folders())
    assert_is_the_data_set(data)
    assert (data.digest, data.corpus.tracks) == ("755edb9b9fb216d7", None)
    assert not [record for record in caplog.records if record.levelno > logging.INFO]


@pytest.mark.parametrize(
    "layout",
    [
        "seg_{side}/seg_{side}/{label}/{n}.png",
        "{side}/{side}/{label}/{n}.png",
        "{side}/images/{label}/{n}.png",
        "v2/{side}/{side} photos/rgb/{label}/{n}.png",
        "{label}/{side}/{n}.png",
    ],
)
def test_wrappers_inside_splits_and_splits_inside_classes(read, layout):
    assert_is_the_data_set(read(folders(lambda c, n: layout.format(side=side(n), label=c, n=n))))


def test_a_wrapped_test_set_of_one_class_and_images_to_predict(read, caplog):
    files = folders(lambda label, n: f"{side(n)}/images/{label}/{n}.png")
    files = {name: own for name, own in files.items() if "car" in name or name[:5] == "train"}
    data = read(files | {"pred/pred/1.png": encoded(pixels("bus", 9))})
    assert [label for label, _ in contents(data, data.split.test)] == ["car", "car"]
    assert "pred/pred/1.png" in caplog.text and "Every test image has the label" in caplog.text


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("png", encoded),
        ("bmp", lambda own: encoded(own, "BMP")),
        ("webp", lambda own: encoded(own, "WEBP", lossless=True)),
        ("png", lambda own: encoded(np.dstack([own, np.full((8, 8), 255, np.uint8)]))),
    ],
)
def test_no_copy_of_a_test_image_is_trained_on(read, caplog, name, write):
    copies = {f"train/car/{c} {n}.{name}": write(pixels(c, n)) for c, n in TESTING}
    assert_is_the_data_set(read(folders() | copies))
    assert "Left out 6 training images that are copies of test images" in caplog.text
    assert len(read(folders() | copies, keep_copies=True).corpus.labels) == 24


def test_a_large_jpeg_and_its_png_are_copies(read):
    jpeg = encoded(np.kron(pixels("bus", 9), np.ones((80, 80, 1), np.uint8)), "JPEG")
    png = encoded(np.asarray(Image.open(io.BytesIO(jpeg))))
    data = read(folders() | {"test/bus/a.jpg": jpeg, "train/bus/b.png": png})
    assert data.corpus.official_test.tolist() == [True] * 7 + [False] * 12


def test_a_photo_with_other_metadata_is_a_copy(read):
    def photo(own, **options):
        return encoded(own.repeat(80, 0).repeat(80, 1), "JPEG", **options)

    files = folders(lambda label, n: f"{side(n)}/{label}/{n}.jpg", photo)
    files["train/bus/tagged.jpg"] = photo(pixels("bus", 5), comment="tagged", progressive=True)
    assert len(read(files).corpus.labels) == 18


def test_copies_in_val_or_under_two_labels_are_left_out(read, caplog):
    copies = {f"val/{label}/{n}.png": encoded(pixels(label, n)) for label, n in IMAGES}
    disputed = dict.fromkeys(("train/bus/x.png", "train/car/x.png"), encoded(pixels("bus", 9)))
    assert_is_the_data_set(read(folders() | copies | disputed))
    assert "12 training images that are copies of other" in caplog.text
    assert "2 training images that are copies of each other" in caplog.text


def test_val_as_the_test_set_has_no_copies_in_train(read):
    files = folders(lambda label, n: f"{'train' if n < 4 else 'val'}/{label}/{n}.png")
    assert_is_the_data_set(read(files | {"train/bus/copy.png": files["val/bus/5.png"]}))


def test_a_run_with_a_random_split_counts_each_image_once(train, save):
    files = folders(lambda c, n: f"{c}/{n}.png") | folders(lambda c, n: f"{c}/{n} - Copy.png")
    run = train("data=folder", f"data.root={save('data', files)}", "vehicles=2", "rounds=1")
    held = [int(row["train_samples"]) + int(row["val_samples"]) for row in run.table("vehicles")]
    assert (sum(held), run.result["test_samples"]) == (16, 2)


def test_a_class_whose_images_are_all_copies_is_refused(read):
    files = folders() | dict.fromkeys(
        ("train/van/0.png", "test/van/0.png"), encoded(pixels("bus", 9))
    )
    with pytest.raises(InputError, match="'van' has no training images, once copies"):
        read(files)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    "write",
    [
        deep_png,
        lambda levels: deep_png(np.dstack([levels, np.full((8, 8), 65535)])),
        deep_tiff,
        lambda levels: deep_tiff(levels, compress=True),
        lambda levels: b"P6 8 8 65535 " + levels.astype(">u2").tobytes(),
    ],
    ids=["png", "rgba", "tiff", "deflated", "ppm"],
)
def test_colour_of_any_depth_gives_the_8_bit_pixels(read, bits, write):
    stretched = folders(write=lambda own: write(np.round(own / 255 * (2**bits - 1))))
    data = read(stretched)
    assert_is_the_data_set(data)
    assert data.bit_depth == bits


@pytest.mark.parametrize("bits", [9, 10, 12, 16])
@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_grey_of_any_depth_gives_the_8_bit_pixels(read, bits, format):
    deep = folders(write=lambda own: encoded(own[..., 0].astype(np.uint16) << (bits - 8), format))
    assert read(deep).digest == read(folders(write=lambda own: encoded(own[..., 0])), "8").digest


def test_a_frame_alone_is_decoded_as_in_training(read):
    files = folders(write=lambda own: deep_png(own.astype(np.uint16) << 4))
    depth = read(files).bit_depth

    def alone(content):
        return np.asarray(decode(File("frame", 1, 0, lambda: content), 16, depth))

    assert (alone(files["train/bus/0.png"]) == pixels("bus", 0)).all()
    with pytest.raises(InputError, match="frame has levels up to 4,096"):
        alone(deep_png(np.full((8, 8, 3), 4096)))


def test_a_stated_depth_wins_and_black_images_are_named(read, caplog):
    files = folders(write=lambda own: deep_png(own.astype(np.uint16) << 2))
    guessed, stated = (read(files, bit_depth=bits).corpus.images for bits in (None, 12))
    assert (stated.batch(np.arange(18), 8) == guessed.batch(np.arange(18), 8) // 4).all()
    assert "3 images are nearly black" in caplog.text


@pytest.mark.parametrize(
    "layout", ["{side}/{label}/{n}.png", "img/{side}_set/{label}{n}.png", "{label}/{side}/{n}.png"]
)
def test_the_folders_in_a_tables_paths_give_the_split(read, layout):
    def place(label, n):
        return layout.format(side=side(n), label=label, n=n)

    assert_is_the_data_set(read(folders(place) | {"labels.csv": table("path,label", place=place)}))


def test_a_test_drive_is_no_test_set(read):
    def place(label, n):
        return f"{'city' if n < 4 else 'test_drive'}/{label}{n}.png"

    data = read(folders(place) | {"labels.csv": table("path,label", place=place)})
    assert data.split_name == "random"


def test_a_table_in_each_folder(read):
    files = folders(lambda label, n: f"{side(n)}/{flat(label, n)}")
    for name, images in (("train", TRAINING), ("test", TESTING)):
        files[f"{name}/labels.csv"] = table("path,label", images=images)
    assert_is_the_data_set(read(files))


@pytest.mark.parametrize(
    ("column", "trained", "tested"),
    [
        ("set", "train", "test"),
        ("Usage", "Training", "PublicTest"),
        ("Used for", "training", "testing"),
        ("is_test", "0", "1"),
        ("Is Train", "TRUE", "FALSE"),
    ],
)
def test_a_split_column_under_another_name(read, column, trained, tested):
    listed = table(f"path,label,{column}", lambda c, n: f"{c},{trained if n < 4 else tested}")
    assert_is_the_data_set(read(folders(flat) | {"labels.csv": listed + b"\nTotal,18,"}))


@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("label,set", lambda c, n: f"{c},{side(n) if n else 'tset'}", "'tset' in its column set"),
        ("label,set,mode", lambda c, n: f"{c},{side(n)},{side(n + 1)}", "different splits"),
        ("label", lambda c, n: c if n else "#N/A", "without a path or label"),
        ("label", lambda c, n: ("001", "1", "2")[n % 3], "one name or two"),
        ("label", lambda c, n: ("1.00", "1", "2")[n % 3], "one name or two"),
        ("label", lambda c, n: ("keep left", "keep_left", "2")[n % 3], "one name or two"),
        ("label,vehicle", lambda c, n: f"{c},{('car 07', 'car7')[n % 2]}", "one name or two"),
        ("label,drive", lambda c, n: f"{c},{n or ''}", "has no drive"),
    ],
)
def test_an_ambiguous_table_is_refused(read, header, cells, cause):
    with pytest.raises(InputError, match=cause):
        read(folders(flat) | {"labels.csv": table(f"path,{header}", cells)})


@pytest.mark.parametrize("names", [("1.1", "1.10", "1.01"), ("-1", "1", "10"), ("1-2", "12", "0")])
def test_names_that_only_look_alike_stay_apart(read, names):
    listed = table("path,label", lambda label, n: names[n % 3])
    assert set(read(folders(flat) | {"labels.csv": listed}).corpus.classes) == set(names)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("sample_submission.csv", lambda label, n: "bus"),
        ("sampleSubmission.csv", lambda label, n: CLASSES[n % 3]),
        ("test_predictions.csv", lambda label, n: CLASSES[n % 3]),
        ("example.csv", lambda label, n: CLASSES[n % 3]),
        ("test.csv", lambda label, n: "bus"),
        ("test.csv", lambda label, n: ""),
        ("to do.csv", lambda label, n: -1),
    ],
)
def test_placeholder_labels_are_passed_over(read, caplog, name, cells):
    tables = {
        "train.csv": table("path,label", images=TRAINING),
        name: table("path,label", cells, TESTING),
    }
    data = read(folders(flat) | tables)
    assert contents(data, np.arange(12)) == sorted((c, pixels(c, n).tobytes()) for c, n in TRAINING)
    assert len(data.corpus.labels) == 12 and f"{name}, " in caplog.text


def test_a_table_for_one_class_is_no_placeholder(read):
    tables = {
        "labels.csv": table("path,label", images=IMAGES[6:]),
        "more_bus.csv": table("path,label", images=IMAGES[:6]),
    }
    assert len(read(folders(flat) | tables).corpus.labels) == 18


@pytest.mark.parametrize(
    "column", ["Vehicle ID", "vehicleId", "Vehicle No.", "client-id", "Car ID"]
)
def test_a_vehicle_column_as_people_spell_it(read, column):
    listed = table(f"File Name,Label,{column}", lambda label, n: f"{label},v{n % 3}")
    assert read(folders(flat) | {"labels.csv": listed}).corpus.vehicles == ["v0", "v1", "v2"]


@pytest.mark.parametrize("column", ["drive", "Track ID", "sequence"])
def test_drives_of_different_vehicles_get_different_numbers(read, column):
    listed = table(f"path,label,vehicle,{column}", lambda label, n: f"{label},v{n % 2},{n // 4}")
    tracks = read(folders(flat) | {"labels.csv": listed}).corpus.tracks
    drives = [(n % 2, n // 4) for _, n in IMAGES]
    assert len(set(zip(tracks, drives, strict=True))) == len(set(tracks)) == 4


def test_a_drive_on_both_sides_of_the_users_split_is_reported(read, caplog):
    listed = table("path,label,split,drive", lambda label, n: f"{label},{side(n)},{n // 3}")
    read(folders(flat) | {"labels.csv": listed})
    assert "1 drives have both training and test images" in caplog.text


def test_what_is_passed_over_is_named(read, tmp_path, caplog):
    strays = {f"boxes/{n}.xml": b"" for n in range(9)} | {"labels.xlsx": b"", "img/old/a.csv": b""}
    listed = table("path,label,Weather", lambda label, n: f"{label},rain", IMAGES[1:])
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "gone.png").symlink_to("absent.png")
    read(folders(flat) | strays | {"labels.csv": listed})
    for name in ("weather", "labels.xlsx", "0.xml", "and 5 more", "a.csv", "bus0.png", "gone.png"):
        assert name in caplog.text


@given(
    st.text("aé€°±ßÜ½–", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
)
def test_excels_encodings(word, encoding):
    content = f"path,label\r\n1.png,arrêt {word}\r\n".encode(encoding)
    assert read_table(content, "t", ["path", "label"])[0]["label"] == f"arrêt {word}"
