import csv
import io
import json
import sys
from collections import Counter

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


@pytest.fixture
def command(monkeypatch, capsys):
    def call(module, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["sefl", *map(str, arguments)])
        module.main()
        return capsys.readouterr().out

    return call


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
