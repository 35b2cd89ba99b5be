import csv
import io
import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
from PIL import Image
from safetensors.torch import save_file

from sefl_lightning.cli import export, predict
from sefl_lightning.data.drawn import DrawnSigns


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    """The drawn signs as a user's folder, with one name that a spreadsheet would run."""
    root = tmp_path_factory.mktemp("signs")
    corpus = DrawnSigns(root).corpus
    names = ["=red", *corpus.classes[1:]]
    for row, pixels in enumerate(corpus.images.batch(np.arange(len(corpus.labels)), 32)):
        folder = (
            root / ("test" if corpus.official_test[row] else "train") / names[corpus.labels[row]]
        )
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{row}.png")
    return root


def confusion(run):
    classes = run.result["classes"]
    rows = run.table("confusion")
    return Counter(
        {(classes[int(r["label"])], classes[int(r["predicted"])]): int(r["samples"]) for r in rows}
    )


@pytest.mark.parametrize(
    "settings",
    [
        ("method=sefl", "encoder=shallow"),
        ("method=ftfl", "encoder=timm", "encoder.name=test_efficientnet"),
        ("method=hfl", "encoder=resnet18", "data.val_fraction=0.8", "rounds=2"),
        ("method=fedavg", "encoder=mlp"),
    ],
    ids=lambda settings: settings[0],
)
def test_predict_and_onnx_give_the_runs_own_predictions(train, command, signs, settings):
    exact = ("inference_precision=fp32", "trainer.precision=32-true", "encoder.pretrained=false")
    run = train("data=folder", f"data.root={signs}", "encoder.image_size=32", *exact, *settings)
    rows = list(csv.DictReader(io.StringIO(command(predict, run.folder, signs / "test"))))
    assert not any(row["label"].startswith("=") for row in rows)
    truth = [row["path"].split("/")[-2] for row in rows]
    assert Counter(
        zip(truth, (row["label"].lstrip("'") for row in rows), strict=True)
    ) == confusion(run)

    command(export, run.folder)
    session = onnxruntime.InferenceSession(
        run.folder / "model.onnx", providers=["CPUExecutionProvider"]
    )
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    (probabilities,) = session.run(
        None, {"pixels": np.stack([Image.open(row["path"]) for row in rows])}
    )
    assert [classes[best] for best in probabilities.argmax(axis=1)] == [
        row["label"].lstrip("'") for row in rows
    ]
    assert probabilities.max(axis=1) == pytest.approx(
        [float(row["confidence"]) for row in rows], abs=1e-3
    )


def test_timm_takes_local_weights(train, refusal, tmp_path):
    state = timm.create_model("test_vit", img_size=32).state_dict()
    save_file(state, tmp_path / "vit.safetensors")
    settings = ("encoder=timm", "encoder.image_size=32", "encoder.weights=vit.safetensors")
    weights = train(*settings, "encoder.name=test_vit").weights
    assert (weights["encoder.0.pos_embed"] == state["pos_embed"]).all()
    assert "do not fit" in refusal(*settings, "encoder.name=test_resnet")
    assert "Set encoder.name" in refusal(*settings)


def test_bad_input_prints_no_rows(train, command, signs, tmp_path, capsys):
    folder, good = train().folder, next(signs.glob("test/*/*.png"))
    (tmp_path / "bad.png").write_bytes(b"junk")
    for arguments, cause in [
        ((folder, good, tmp_path / "bad.png"), "bad.png is not a readable image"),
        ((folder, tmp_path / "absent.png"), "does not exist"),
        ((signs, good), "folder of a finished run"),
        ((good, good), "not a model of ours"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            command(predict, *arguments)
        assert not capsys.readouterr().out


def test_ten_bit_images_are_read_as_the_run_read_them(train, table, signs, tmp_path):
    for file in signs.glob("*/*/*[05].png"):
        deep = tmp_path / "deep" / file.relative_to(signs)
        deep.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(Image.open(file).convert("L")).astype(np.uint16) * 4).save(deep)
    run = train("data=folder", "data.root=deep", "inference_precision=fp32")
    files = sorted(tmp_path.glob("deep/test/*/*.png"))
    confidences = [
        sorted(float(row["confidence"]) for row in table(run.folder, *inputs))
        for inputs in (files, ["--data"])
    ]
    assert confidences[0] == pytest.approx(confidences[1], abs=2e-6)
    Image.fromarray(np.full((32, 32), 4000, np.uint16)).save("bright.png")
    with pytest.raises(SystemExit, match="bit_depth=10"):
        table(run.folder, "bright.png")


@pytest.mark.parametrize(
    ("release", "name"),
    [("0.1.0", ""), ("0.2.0", "sefl_adaptive/"), ("0.2.0", "fedavg/"), ("0.2.0", "fed3r/")],
)
def test_a_released_model_predicts_and_exports(command, table, tmp_path, release, name):
    with zipfile.ZipFile(Path(__file__).parents[1] / "run" / f"release-{release}.zip") as stored:
        stored.extractall(tmp_path, [own for own in stored.namelist() if own.startswith(name)])
    run, data = tmp_path / name / "finished", DrawnSigns(tmp_path)
    labels = [data.corpus.classes.index(row["label"]) for row in table(run, "--data")]
    accuracy = json.loads((run / "result.json").read_text())["accuracy"]
    assert np.mean(labels == data.corpus.labels[data.split.test]) == pytest.approx(accuracy)

    command(export, run)
    session = onnxruntime.InferenceSession(run / "model.onnx", providers=["CPUExecutionProvider"])
    batch, size, *_ = session.get_inputs()[0].shape
    pixels = data.corpus.images.batch(data.split.test, size)
    assert batch == "images"
    assert session.run(["probabilities"], {"pixels": pixels})[0].argmax(axis=1).tolist() == labels
