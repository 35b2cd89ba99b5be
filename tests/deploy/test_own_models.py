import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torchmetrics.detection import MeanAveragePrecision

from sefl_lightning.cli import export
from sefl_lightning.data.drawn import DrawnSigns
from sefl_lightning.deploy.predicting import per_sample

OWN, EXAMPLES = Path(__file__).with_name("own"), Path(__file__).parents[2] / "examples"
PARTS = runpy.run_path(OWN / "parts.py")
REGRESSION = "objective=regression"
POINTS = ("data=points", REGRESSION)


@pytest.fixture
def own(sefl_train, tmp_path):
    def call(*overrides, folder=OWN):
        tiny = ("method=fedavg", "rounds=2", "vehicles=2", "local_epochs=1", "logger=csv")
        merged = {override.split("=")[0]: override for override in (*tiny, *overrides)}
        sefl_train("-cd", folder, *merged.values(), f"hydra.run.dir={tmp_path}/run")
        return tmp_path / "run"

    return call


def metric(run, name):
    return json.loads((run / "result.json").read_text())["metrics"][name]


def place(row):
    return int(row["path"].partition("[")[2][:-1])


def values(rows):
    return np.array([[float(row[key]) for key in row if key != "path"] for row in rows])


def onnx_outputs(run, **inputs):
    session = onnxruntime.InferenceSession(run / "model.onnx", providers=["CPUExecutionProvider"])
    found = session.run(None, {name: np.asarray(own) for name, own in inputs.items()})
    return dict(zip((own.name for own in session.get_outputs()), found, strict=True))


def edit_description(run, change):
    path = run / "model.safetensors"
    with safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["sefl_lightning"])
    change(description)
    tensors = {name: own.clone() for name, own in load_file(path).items()}
    save_file(tensors, path, {"sefl_lightning": json.dumps(description)})


@pytest.mark.parametrize(
    "settings",
    [
        (*POINTS, "model=odd"),
        (*POINTS, "model=odd", "trainer.precision=bf16-mixed"),
        (*POINTS, "model=nested"),
        (*POINTS, "encoder=odd"),
        (*POINTS, "encoder=odd", "method=sefl"),
        (*POINTS, "encoder=odd", "method=ftfl"),
        ("data=trips", REGRESSION, "model=pooled"),
        ("data=drawn", REGRESSION, "model=odd"),
        ("data=drawn", REGRESSION, "encoder=cnn", "method=ftfl"),
    ],
    ids=" ".join,
)
def test_regression_predicts_what_the_run_scored(own, table, tmp_path, settings):
    run = own(*settings)
    rows = table(run, "--data", "-cd", OWN)
    targets = {
        "data=points": lambda: PARTS["points"]().tensors[1].numpy(),
        "data=trips": lambda: np.array([[target] for _, target in PARTS["Trips"]().samples[80:]]),
        "data=drawn": lambda: DrawnSigns(tmp_path).corpus.labels[:, None],
    }[settings[0]]()
    errors = values(rows) - targets[list(map(place, rows))]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(metric(run, "rmse"), rel=1e-5)
    assert str(tmp_path).encode() not in (run / "model.safetensors").read_bytes()
    assert b"sefl_lightning." not in (run / "model.safetensors").read_bytes()


@pytest.mark.parametrize("network", [("model=fusion",), ("encoder=fusion", "method=sefl")])
def test_dict_inputs_come_from_an_npz_and_go_to_onnx(own, table, command, network):
    run, samples = own("data=sensors", *network), PARTS["sensors"]()
    tested = table(run, "--data", "-cd", OWN)
    right = [int(row["label"]) == samples[place(row)][1] for row in tested]
    assert np.mean(right) == metric(run, "accuracy")

    arrays = {key: np.stack([own[key] for own, _ in samples]) for key in ("gear", "speed")}
    np.savez_compressed("in.npz", gear=arrays["gear"].astype("u1"), speed=arrays["speed"])
    rows = table(run, "in.npz", "-cd", OWN)
    assert [rows[place(row)]["label"] for row in tested] == [row["label"] for row in tested]
    command(export, run, "-cd", OWN)
    confidences = onnx_outputs(run, **arrays)["probabilities"].max(axis=1)
    assert confidences == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-5)


def test_a_length_that_varied_may_vary(own, table, command):
    run, trips = own("data=trips", REGRESSION, "model=pooled"), PARTS["draws"](0, 4, 31, 2)
    np.savez("in.npz", trips, lengths := np.array([31, 4, 9, 20]))
    command(export, run, "-cd", OWN, "--data")
    exported = onnx_outputs(run, input_0=trips, input_1=lengths)["values"]
    assert exported == pytest.approx(values(table(run, "in.npz", "-cd", OWN)), abs=1e-5)


def test_an_objective_keeps_what_it_learnt_of_the_data(own, table, command):
    run = own("data=points", "objective=scaled", "model=odd")
    rows = table(run, "--data", "-cd", OWN)
    predicted = np.array([json.loads(row["prediction"]) for row in rows])
    inputs, targets = (own.numpy() for own in PARTS["points"]()[list(map(place, rows))])
    assert np.abs(predicted - targets).mean() == pytest.approx(metric(run, "mae"), rel=1e-5)
    command(export, run, "-cd", OWN)
    assert onnx_outputs(run, input=inputs)["prediction"] == pytest.approx(predicted, abs=1e-4)
    assert str(OWN).encode() not in (run / "model.onnx").read_bytes()


def test_a_resumed_run_writes_the_same_file(own, sefl_train):
    settings = ("data=points", "objective=scaled", "model=odd")
    whole = own(*settings, "rounds=3")
    whole = whole.rename(whole.with_name("whole"))
    resumed = own(*settings)
    sefl_train("-cd", OWN, f"resume={resumed}", "rounds=3")
    files = [(run / "model.safetensors").read_bytes() for run in (whole, resumed)]
    assert files[0] == files[1]


def test_the_lstm_example(own, table, command):
    folder = EXAMPLES / "speed"
    run = own("data=drives", "model=forecaster", "optimizer=adam", folder=folder)
    model = runpy.run_path(folder / "speed.py")["Forecaster"]()
    weights = load_file(run / "model.safetensors")
    model.load_state_dict({name.removeprefix("encoder."): own for name, own in weights.items()})
    speeds = PARTS["draws"](0, 300, 12, 1)
    expected = model(speeds).detach().numpy()
    for order in "CF":
        np.save("in.npy", speeds.numpy().astype(">f8", order=order))
        assert values(table(run, "in.npy", "-cd", folder)) == pytest.approx(expected, abs=1e-6)
    command(export, run, "-cd", folder)
    assert onnx_outputs(run, input=speeds)["values"] == pytest.approx(expected, abs=1e-5)


def test_the_detector_example(own, table, command):
    folder = EXAMPLES / "detector"
    parts = ("data=squares", "data.count=60", "model=fcos", "objective=detection")
    run = own(*parts, "optimizer=adam", "batch_size=2", folder=folder)
    rows, scene = (
        table(run, "--data", "-cd", folder),
        runpy.run_path(folder / "detector.py")["scene"],
    )
    found = [{k: torch.tensor(v) for k, v in json.loads(row["prediction"]).items()} for row in rows]
    images, targets = zip(*(scene(place(row)) for row in rows), strict=True)
    assert (
        0 < MeanAveragePrecision()(found, list(targets))["map"] == pytest.approx(metric(run, "map"))
    )
    command(export, run, "-cd", folder)
    for image, boxes in zip(images, found, strict=True):
        for name, exported in onnx_outputs(run, input=image).items():
            assert exported == pytest.approx(boxes[name].numpy(), abs=1e-3)


def test_a_predict_dataloader_comes_before_the_test_set(own, table):
    run = own("data=unlabelled", REGRESSION, "model=odd")
    rows = table(run, "--data", "-cd", OWN)
    assert [row["path"] for row in rows] == [f"predict[{at}]" for at in range(7)]
    np.save("in.npy", PARTS["draws"](1, 7, 6))
    assert values(rows) == pytest.approx(values(table(run, "in.npy", "-cd", OWN)), rel=1e-5)
    with pytest.raises(SystemExit, match=r"gives float32 \(3, 4\).*reads float32 \(samples, 6\)"):
        table(run, "--data", "-cd", OWN, "--set", "data.width=4")


def test_inputs_that_do_not_fit_are_refused(own, table, tmp_path, capsys):
    run = own(*POINTS, "model=odd")
    late_gap = np.ones((200, 6))
    late_gap[150, 2] = np.nan
    for array, cause in [
        (np.ones((5, 7)), r"holds float64 \(5, 7\), and the model reads float32 \(samples, 6\)"),
        (np.ones((5, 6), np.uint8), "holds uint8"),
        (np.ones(()), r"holds float64 \(\)"),
        (np.ones((0, 6)), "no samples"),
        (np.array([{}]), "holds object"),
        (late_gap, r"in.npy\[150\] has NaN"),
    ]:
        np.save("in.npy", array)
        with pytest.raises(SystemExit, match=cause):
            table(run, "in.npy", "-cd", OWN)
        assert not capsys.readouterr().out
    for name, cause in [("cut.npy", "Cannot read"), ("a.npz", "Cannot read"), ("a.png", "--data")]:
        (tmp_path / name).write_bytes((tmp_path / "in.npy").read_bytes()[:500])
        with pytest.raises(SystemExit, match=cause):
            table(run, name, "-cd", OWN)


def test_what_cannot_be_exported_is_not_written(own, command):
    run = own(*POINTS, "model=branching", "optimizer.lr=0.001")
    with pytest.raises(SystemExit, match=r"Neither.*use sefl-predict") as stop:
        command(export, run, "-cd", OWN)
    assert "\n" not in stop.value.code and not (run / "model.onnx").exists()


def test_code_is_imported_only_on_the_users_word(own, table, command, tmp_path):
    run = own(*POINTS, "model=odd")
    shutil.copy(OWN / "parts.py", tmp_path)
    np.save("in.npy", np.ones((2, 6)))
    with pytest.raises(SystemExit, match=r"--config-dir.*--trust parts\.Odd"):
        command(export, run)
    assert table(run, "in.npy", "--trust", "parts.Odd") == table(run, "in.npy", "-cd", OWN)
    with pytest.raises(SystemExit, match=r"--trust parts\.points"):
        table(run, "--data", "--trust", "parts.Odd")

    for folder in (tmp_path, run):
        (folder / "stray.py").write_text("def make(): pass")
    nested = {"outputs": [{"_target_": "stray.make"}]}
    edit_description(run, lambda stored: stored["parts"]["model"].update(nested))
    with pytest.raises(SystemExit, match=r"--trust stray\.make"):
        table(run, "in.npy", "-cd", OWN)
    assert "stray" not in sys.modules


def test_a_built_in_part_reads_no_path_that_the_file_names(train, table):
    run = train("encoder=early", "encoder.pretrained=false", "rounds=1").folder
    before = table(run, "--data")
    first_weights = {"pretrained": True, "weights": "absent.safetensors"}
    edit_description(run, lambda stored: stored["parts"]["encoder"].update(first_weights))
    assert table(run, "--data") == before
    a_data_set = {"_target_": "sefl_lightning.data.drawn.DrawnSigns"}
    edit_description(run, lambda stored: stored["parts"]["encoder"].update(a_data_set))
    with pytest.raises(SystemExit, match="sefl:DrawnSigns"):
        table(run, "--data")


def test_changed_code_is_pointed_out(own, table, tmp_path, caplog):
    folder = shutil.copytree(OWN, tmp_path / "code")
    run, source = own(*POINTS, "model=odd", folder=folder), (OWN / "parts.py").read_text()
    np.save("in.npy", np.ones((2, 6)))
    (folder / "parts.py").write_text(f"# A remark changes nothing.\n{source}")
    before = table(run, "in.npy", "-cd", folder)
    assert "has changed" not in caplog.text
    (folder / "parts.py").write_text(source.replace("tanh", "relu"))
    assert table(run, "in.npy", "-cd", folder) != before
    assert "model has changed (parts)" in caplog.text
    (folder / "parts.py").write_text(source.replace("(8, 8)", "(8, 10)"))
    with pytest.raises(SystemExit, match=r"do not fit the network \(size mismatch"):
        table(run, "in.npy", "-cd", folder)


def test_two_parts_are_not_taken_for_two_samples():
    first, second = torch.tensor([1, 2]), torch.tensor([3, 4])
    assert per_sample([first, second], 2, [first[:1], second[:1]]) == [(1, 3), (2, 4)]
    assert per_sample((first, second), 2, (first,))[1] is second
    assert per_sample({"total": torch.tensor(1)}, 2) is None
