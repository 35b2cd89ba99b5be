import csv
import json

import numpy as np
import pytest
import torch

from sefl_lightning import api
from sefl_lightning.models.weights import as_vector

STOPPING = """
    from sefl_lightning.methods.averaging import FedAvg

    class Stops(FedAvg):
        def aggregate(self, messages):
            super().aggregate(messages)
            self.trainer.should_stop = self.current_epoch == 1

    class StopsBetween(lightning.Callback):
        def on_train_epoch_start(self, trainer, module):
            trainer.should_stop = trainer.current_epoch == 2
"""
LOGGING = """
    from sefl_lightning.methods.averaging import FedAvg

    class Logs(FedAvg):
        def introduce(self, visit):
            self.log("introduced", 1.0, reduce_fx="sum")

        def on_vehicles(self, visits):
            super().on_vehicles(visits)
            for visit in visits:
                self.log("mean", float(visit.vehicle), prog_bar=True)
                self.log_dict({"most": float(visit.vehicle)}, reduce_fx="max")

        def aggregate(self, messages):
            if self.current_epoch == 1:
                self.log("=once", 7.0)

        def on_train_epoch_end(self):
            self.log("end", 2.0)
"""
LEARNS = ("method=fedavg", "partition=iid", "channel=ideal", "encoder=mlp")


def history(folder):
    """The rows of an offline W&B run, each with its step."""
    from wandb.proto.wandb_internal_pb2 import Record

    rows = []
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        content, position = file.read_bytes(), 7
        assert len(content) < 2**15  # One block of the log, so that no record is split.
        while position < len(content):
            end = position + 7 + int.from_bytes(content[position + 4 : position + 6], "little")
            record, position = Record.FromString(content[position + 7 : end]), end
            if items := record.history.item:
                row = {(own.key or own.nested_key[0]): json.loads(own.value_json) for own in items}
                rows.append(row | {"step": record.history.step.num})
    return rows


@pytest.mark.parametrize("by", [{"method": "mine.Stops"}, {"callbacks": "mine.StopsBetween"}])
def test_a_stopped_run_reports_the_rounds_that_it_ran(own, train, sefl_train, by, capsys):
    folder, chosen = own(STOPPING, **by)
    stopped = train(folder, *LEARNS, chosen, "rounds=20", "eval_every=7")
    assert "2 rounds of 20, ended by trainer.should_stop" in capsys.readouterr().out
    short = train(*LEARNS, "rounds=2", "batch_size=64" if "method" in by else "seed=0")
    for key in ("rounds", "metrics", "uplink_bytes", "simulated_seconds"):
        assert stopped.result[key] == short.result[key]
    assert stopped.column("test_accuracy") == [None, short.result["accuracy"]]
    before = stopped.contents()
    (stopped.folder / "result.json").unlink()  # As after a kill at the very end.
    for _ in range(2):
        sefl_train(folder, f"resume={stopped.folder}")
        assert stopped.contents() == before
    assert api.load_runs(stopped.folder).runs["rounds"].tolist() == [2]


def test_stop_at_and_stop_seconds_end_at_the_first_round_that_gets_there(train):
    whole = train(*LEARNS, "channel=vehicular", "rounds=6")
    accuracy, seconds = whole.column("val_accuracy"), whole.column("simulated_seconds")
    for key, values in (("stop_at", accuracy), ("stop_seconds", seconds)):
        run = train(*LEARNS, "channel=vehicular", "rounds=6", f"{key}={values[3]}")
        first = int(np.argmax(np.array(values) >= values[3])) + 1
        assert (run.result["rounds"], run.result["stopped_by"]) == (first, key)


def test_early_stopping_counts_its_patience_across_a_resume(resumes_exactly):
    keys = ("callbacks.early_stopping.patience=3", "callbacks.early_stopping.min_delta=9")
    run = resumes_exactly(*LEARNS, "callbacks=early_stopping", *keys, "rounds=9")
    assert (run.result["rounds"], run.result["stopped_by"]) == (4, "EarlyStopping")


def test_test_scores_never_steer(refusal):
    monitor = "callbacks.early_stopping.monitor=test_accuracy"
    assert "test data must not steer" in refusal("callbacks=early_stopping", monitor)
    monitor = "callbacks.early_stopping.monitor=val_acc"
    assert "val_accuracy" in refusal("callbacks=early_stopping", monitor)


def test_model_checkpoint_keeps_the_best_round(own, train):
    yaml = "best:\n  _target_: lightning.pytorch.callbacks.ModelCheckpoint\n  monitor: val_loss"
    run = train(*own(callbacks=yaml), *LEARNS, "optimizer.lr=0.05")
    best = int(np.argmin(run.column("val_loss")))
    assert [path.name for path in run.folder.glob("checkpoints/*")] == [
        f"epoch={best}-step={best + 1}.ckpt"
    ]


def test_self_log_reaches_the_table_and_any_logger(own, resumes_exactly, train):
    loggers = "one: {_target_: lightning.pytorch.loggers.CSVLogger, name: one}"
    run = resumes_exactly(*own(LOGGING, method="mine.Logs", logger=loggers), "rounds=3")
    assert (run.column("mean"), run.column("most"), run.column("end")) == (
        [2] * 3,
        [4] * 3,
        [2] * 3,
    )
    assert run.column("'=once") == [None, 7, None] and run.column("introduced") == [5, None, None]
    with open(run.folder / "one" / "version_0" / "metrics.csv") as file:
        rows = list(csv.DictReader(file))
    assert [(row["step"], float(row["mean"])) for row in rows] == [("1", 2), ("2", 2), ("3", 2)]
    assert [float(row["val_loss"]) for row in rows] == run.column("val_loss")


def test_a_resumed_offline_wandb_run_goes_on_from_its_step(own, train, sefl_train):
    folder, method = own(LOGGING, method="mine.Logs")
    run = train(folder, method, "logger=wandb", "rounds=2")
    sefl_train(folder, f"resume={run.folder}", "rounds=4")
    rows = history(run.folder)
    assert [(row["step"], row["round"], row["mean"]) for row in rows] == [
        (n, n, 2) for n in range(1, 5)
    ]
    assert [row["train_loss"] for row in rows] == run.column("train_loss")


def test_wandb_mode_disabled_leaves_nothing(train, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert not (train("logger=wandb", "rounds=1").folder / "wandb").exists()
    assert "wandb sync" not in capsys.readouterr().out


def test_the_losses_are_those_of_the_model(train):
    # A zero head gives every class the same chance, and at this rate it stays zero.
    run = train("method=ftfl", "optimizer.lr=1e-12", "rounds=1")
    losses = [run.column(f"{name}_loss")[0] for name in ("train", "val", "test")]
    assert losses == pytest.approx([np.log(12)] * 3)


def test_local_steps_replace_epochs_and_are_charged(train):
    one, many = (
        train(*LEARNS, f"local_steps={steps}", "batch_size=8", "rounds=1") for steps in (1, 30)
    )
    assert (one.result["local_steps"], many.result["local_steps"]) == (5, 150)
    assert many.result["vehicle_joules"] == pytest.approx(
        30 * one.result["vehicle_joules"], rel=0.05
    )


@pytest.mark.parametrize("optimizer", ["optimizer=sgd", "optimizer._target_=torch.optim.SGD"])
def test_each_vehicles_gradient_is_clipped(train, optimizer):
    plain = ("optimizer.momentum=0", "optimizer.weight_decay=0", "optimizer.lr=1", "local_steps=1")
    settings = (*LEARNS, optimizer, *plain, "rounds=1", "vehicles=1")
    start = as_vector(train(*settings, "optimizer.lr=1e-30").weights)
    by_norm = as_vector(train(*settings, "+trainer.gradient_clip_val=0.1").weights) - start
    by_value = train(
        *settings, "trainer.gradient_clip_val=0.001", "trainer.gradient_clip_algorithm=value"
    )
    assert by_norm.norm() == pytest.approx(0.1, rel=1e-3)
    assert torch.max((as_vector(by_value.weights) - start).abs()) == pytest.approx(0.001, rel=1e-3)


@pytest.mark.parametrize("method", ["fedavg", "sefl"])
def test_a_fast_dev_run_trains_one_batch_and_keeps_nothing(train, tmp_path, capsys, method):
    train(f"method={method}", "+trainer.fast_dev_run=true", "logger=wandb", "batch_size=8")
    out = capsys.readouterr().out
    assert "1 rounds" in out and "on 8 test samples" in out and not list(tmp_path.iterdir())


def test_lightnings_keys_that_would_mislead_name_ours(refusal):
    assert "Use rounds" in refusal("+trainer.max_epochs=3")


def test_a_stopped_run_still_pays_for_the_head_that_every_vehicle_gets(train):
    settings = ("method=fedncm", "selection=random", "selection.fraction=0.4", "rounds=20")
    whole, stopped = (train(*settings, f"stop_at={own}").result for own in (2, 0.1))
    assert stopped["rounds"] < 20 and stopped["downlink_bytes"] == whole["downlink_bytes"]


def test_the_result_is_the_saved_models_even_if_a_callback_changes_that(own, train, refusal):
    source = """
        class Wipe(lightning.Callback):
            def on_train_end(self, trainer, module):
                for parameter in module.parameters():
                    parameter.data.zero_()
    """
    assert train(*own(source, callbacks="mine.Wipe")).result["metrics"]["loss"] == pytest.approx(
        np.log(12)
    )
    assert "one optimiser" in refusal(
        *own(callbacks="lightning.pytorch.callbacks.EMAWeightAveraging")
    )
