import io
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from sefl_lightning.core.errors import InputError
from sefl_lightning.data.decoding import decode
from sefl_lightning.data.files import File, visible_files
from sefl_lightning.data.folder import ImageFolder

LEVELS = {"10": 40, "9": 80, "止まれ": 160, "café": 240}
ORDER = ["9", "10", "café", "止まれ"]


def encoded(image, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def grey(level, number=0):
    """The number marks the last pixel, so that no image is a copy of another."""
    image = Image.new("L", (9, 9), level)
    image.putpixel((8, 8), number)
    return encoded(image)


def decoded(content, shrink_to=None):
    return np.asarray(decode(File("image", len(content), 0, lambda: content), shrink_to))


@pytest.fixture
def read(tmp_path):
    return lambda root: ImageFolder(16, cache_dir=tmp_path / "cache", root=root)


@pytest.fixture
def listed():
    """Each image's level tells its class."""
    rows = [
        (f"img/{level}-{n}.png", label, f"car {n % 3}")
        for label, level in LEVELS.items()
        for n in range(10)
    ]
    table = "path,label,vehicle\n" + "".join(",".join(row) + "\n" for row in rows)
    images = {path: grey(LEVELS[label], n) for n, (path, label, _) in enumerate(rows)}
    return images | {"labels.csv": table.encode()}


def assert_labels_fit_images(corpus):
    levels = corpus.images.batch(np.arange(len(corpus.labels)), 4)[:, 0, 0, 0]
    assert corpus.classes == ORDER
    assert [LEVELS[corpus.classes[label]] for label in corpus.labels] == levels.tolist()


@pytest.mark.parametrize("root", ["my signs", "my signs.zip"])
def test_class_folders_as_people_keep_them(read, save, root):
    files = {
        unicodedata.normalize("NFD", f"wrapper/Train/{label}/day {n % 2}/{n}.PNG"): grey(level, n)
        for label, level in LEVELS.items()
        for n in range(5)
    }
    # A test set that lacks classes: numbering by position would mislabel it.
    files |= {f"wrapper/test/{label}/0.png": grey(LEVELS[label], 9) for label in ("café", "10")}
    strays = (
        "README.txt",
        "wrapper/cover.png",
        "wrapper/Train/9/Thumbs.db",
        "wrapper/Train/9/._0.PNG",
        "__MACOSX/a/b.png",
        "wrapper/Train/.ipynb_checkpoints/0.png",
    )
    data = read(save(root, files | dict.fromkeys(strays, b"junk")))
    assert_labels_fit_images(data.corpus)
    assert (
        len(data.corpus.labels) == 22
        and len(data.split.test) == 2
        and data.split_name == "official"
    )


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: (
            "Drive 3\n\n"
            + text.replace("path,label,vehicle", "File, CLASS ,Vehicle_ID").replace("\n", "\n,,\n")
        ),
        lambda text: text.replace("img/", "C:\\Users\\me\\img\\"),
        lambda text: text.replace("img/", "").replace("png", "PNG"),
        lambda text: "\n".join([text.splitlines()[0], *reversed(text.splitlines()[1:])]),
    ],
)
def test_a_table_as_people_save_it(read, save, listed, saved):
    clean = read(save("clean", listed))
    resaved = save(
        "resaved", listed | {"labels.csv": saved(listed["labels.csv"].decode()).encode()}
    )
    assert read(resaved).digest == read(resaved / "labels.csv").digest == clean.digest
    assert_labels_fit_images(clean.corpus)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("img/absent.png,9,car 1", "absent.png, which is not an image"),
        ("elsewhere/40-0.png,9,car 1", "elsewhere/40-0.png, which is not an image"),
        ("img/40-0.png,9,car 0", "again with another label"),
        ("img/new.png,,car 0", "without a path or label"),
        ("img/new.png,9,", "has no vehicle"),
        ("img/new.png,Café,car 0", "may be one name or two"),
        ("img/bad.png,9,car 0", "bad.png is not a readable image"),
        ("img/phone.heic,9,car 0", "phone.heic is not a readable image"),
    ],
)
def test_a_bad_row_is_named(read, save, listed, row, cause):
    more = {"img/new.png": grey(0), "img/bad.png": grey(0)[:45], "img/phone.heic": b"ftypheic"}
    with pytest.raises(InputError, match=cause):
        read(
            save("data", listed | more | {"labels.csv": listed["labels.csv"] + row.encode()})
        ).read()


def test_a_table_with_no_rows_is_refused(read, save, listed):
    with pytest.raises(InputError, match="has 0 classes"):
        read(save("data", listed | {"labels.csv": b"path,label"})).read()


def test_a_run_takes_its_vehicles_from_the_table_and_holds_out_a_test_set(train, save, listed):
    run = train("data=folder", f"data.root={save('data, ünter (1)', listed)}")
    result = run.result
    assert (result["split"], result["test_samples"]) == ("random", 4)
    assert (
        result["vehicle_names"] == ["car 0", "car 1", "car 2"] and result["config"]["vehicles"] == 3
    )
    held = [int(row["train_samples"]) + int(row["val_samples"]) for row in run.table("vehicles")]
    assert sum(held) == 36 and all(
        own <= seen for own, seen in zip(held, (16, 12, 12), strict=True)
    )


def test_without_a_vehicle_column_the_images_are_dealt_evenly(train, refusal, save):
    root = save(
        "data", {f"{label}/{n}.png": grey(label, n) for label in (0, 200) for n in range(20)}
    )
    assert train("data=folder", f"data.root={root}").result["config"]["partition"]["name"] == "iid"
    assert "vehicle column" in refusal("data=folder", f"data.root={root}", "partition=natural")


@pytest.mark.parametrize(
    ("image", "format", "expected"),
    [
        (Image.new("I;16", (9, 9), 100 * 257), "PNG", (100, 100, 100)),
        (Image.new("F", (9, 9), 0.4), "TIFF", (102, 102, 102)),
        (Image.new("RGBA", (9, 9), (9, 9, 9, 0)), "PNG", (255, 255, 255)),
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("RGB", (9, 9), (0, 51, 255)).convert("P"), "GIF", (0, 51, 255)),
        (Image.new("1", (9, 9), 1), "BMP", (255, 255, 255)),
        (Image.new("RGB", (9, 9), (20, 120, 220)), "WEBP", (20, 120, 220)),
    ],
)
def test_colour_modes(image, format, expected):
    assert decoded(encoded(image, format))[4, 4].tolist() == pytest.approx(expected, abs=3)


def test_a_photo_is_turned_upright_and_shrunk():
    pixels = np.zeros((400, 800, 3), np.uint8)
    pixels[:, :400] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # The stored left side is the top.
    upright = decoded(encoded(Image.fromarray(pixels), "JPEG", exif=exif), shrink_to=20)
    assert upright.shape == (40, 20, 3) and upright[:18].min() > 240 and upright[22:].max() < 15


def test_limits_on_images_and_archives(tmp_path):
    with pytest.raises(InputError, match="178 megapixels"):
        decoded(b"P6 20000 20000 255 ")
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("a/0.png", b"0")
        archive.infolist()[0].file_size = 2**31 - 1
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        visible_files(tmp_path / "bomb.zip")


def test_a_run_writes_nothing_in_its_data_or_outside_an_archive(train, save, listed, tmp_path):
    root = save("deep/data.zip", listed | {"../../escaped.png": grey(0), "/absolute.png": grey(0)})
    root.parent.chmod(0o555)
    train("data=folder", f"data.root={root}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["deep", "run0"]
    assert list(root.parent.iterdir()) == [root]


@pytest.mark.parametrize(
    "names", [("training_set", "test_set"), ("TrainImages", "eval"), ("trainset", "valset")]
)
def test_split_folders_under_other_names(read, save, names):
    files = {
        f"{top}/{label}/{n}.png": grey(level, n + 2 * names.index(top))
        for top in names
        for label, level in LEVELS.items()
        for n in range(2)
    }
    data = read(save("data", files))
    assert_labels_fit_images(data.corpus)
    assert len(data.split.test) == 8


@pytest.mark.parametrize("folders", [("", ""), ("car1/", "car2/")])
def test_tables_beside_the_images_win_over_folders_but_predictions_do_not(read, save, folders):
    files = {"guesses.csv": f"path,label,confidence\n{folders[0]}40.png,9,1\n".encode()}
    for folder, table, end in zip(
        folders, ("train_labels.csv", "test_labels.csv"), ("", "t"), strict=True
    ):
        rows = {f"{folder}{level}{end}.png": label for label, level in LEVELS.items()}
        files |= {path: grey(LEVELS[label], len(end)) for path, label in rows.items()}
        files[table] = "\n".join(map(",".join, [("path", "label"), *rows.items()])).encode()
    data = read(save("data", files))
    assert_labels_fit_images(data.corpus)
    assert len(data.split.test) == 4
