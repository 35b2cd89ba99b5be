"""Each option's YAML owns its keys."""

import json

import pytest

from sefl_lightning import api

METHOD = """
    from sefl_lightning.methods.averaging import FedAvg

    class Keys(FedAvg):
        def __init__(self, task, sync_every, server_epochs=1, part=None, name="unnamed"):
            super().__init__(task)
            print("given", sync_every, server_epochs, part, name)
"""
CODEC = """
    from sefl_lightning.coding.weights import Codec

    class Signs(Codec):
        def __init__(self, bits):
            assert bits == 1

        def pack(self, values, rng):
            return np.packbits(values > 0).tobytes()

        def unpack(self, payload, count):
            return (np.unpackbits(np.frombuffer(payload, np.uint8))[:count] - 0.5) / 100
"""


@pytest.mark.parametrize(
    ("yaml", "typed", "given"),
    [
        ("", (), "5 1 None unnamed"),
        ("server_epochs: 2", (), "5 2 None unnamed"),
        ("server_epochs: 2", ("method.server_epochs=5", "method.sync_every=3"), "3 5 None unnamed"),
        ("", ("method.server_epochs=5",), "5 5 None unnamed"),
        ("part: {_target_: torch.nn.Dropout, p: 0.25}", (), "5 1 Dropout(p=0.25, inplace=False)"),
        ("name: fancy", (), "5 1 None fancy"),
    ],
)
def test_what_reaches_a_users_constructor(own, train, capsys, yaml, typed, given):
    train(*own(METHOD, method=f"_target_: mine.Keys\n{yaml}"), *typed, "rounds=1")
    assert f"given {given}" in capsys.readouterr().out


def test_our_rule_for_a_key_binds_only_our_class(own, train, refusal):
    run = train(*own(CODEC, codec="_target_: mine.Signs\nbits: 1"), "method=fedavg", "rounds=1")
    assert run.result["uplink_bytes"] < run.result["setup_bytes"] / 20
    assert "codec.bits is 1" in refusal("codec=quantised", "codec.bits=1")


def test_a_misspelt_or_missing_key_is_refused(own, refusal):
    misspelt = own(METHOD, method="_target_: mine.Keys\nserver_epoch: 3")
    assert "Did you mean method.server_epochs?" in refusal(*misspelt)
    lacking = own("class Mine:\n  def __init__(self, rate): pass", partition="mine.Mine")
    assert "needs a value for rate" in refusal(*lacking)


def test_one_options_key_does_not_break_a_sweep_over_its_group(own, sefl_train, tmp_path):
    source = """
        class Modulo:
            def __init__(self, modulus): self.modulus = modulus
            def __call__(self, labels, *_): return labels % self.modulus
    """
    folder, _ = own(source, partition="_target_: mine.Modulo\nmodulus: 2")
    sweep = (
        "-m",
        "partition=exclusive,dirichlet,own",
        "partition.alpha=0.1",
        "partition.modulus=3",
    )
    sefl_train(folder, *sweep, "data=drawn", "encoder=cnn", "rounds=1", "logger=csv")
    configs = [
        json.loads(own.read_text())["config"] for own in tmp_path.glob("outputs/*/*/result.json")
    ]
    keys = {own["partition"].pop("name"): own["partition"] | {"_target_": 0} for own in configs}
    assert keys == {
        "exclusive": {"_target_": 0},
        "dirichlet": {"_target_": 0, "alpha": 0.1},
        "own": {"_target_": 0, "modulus": 3},
    }


def test_a_typed_target_does_not_inherit_our_options_values(train):
    run = train("method=fedavg", "optimizer._target_=torch.optim.RMSprop", "optimizer.lr=0.002")
    assert run.result["config"]["optimizer"] == {
        "name": "RMSprop",
        "_target_": "torch.optim.RMSprop",
        "lr": 0.002,
    }


def test_a_yaml_that_names_one_of_our_classes_outlasts_its_move(own, train):
    run = train(*own(optimizer="_target_: sefl_lightning.federation.optimizer.SGD\nlr: 0.02"))
    assert run.result["settings"]["optimizer._target_"] == "sefl:SGD"
    assert run.result["settings"]["optimizer.momentum"] == 0.9


def test_a_job_returns_its_validation_metric_to_hydra(own, train, tmp_path):
    source = """
        from hydra.experimental.callback import Callback

        class Note(Callback):
            def on_job_end(self, config, job_return, **_):
                open("returned", "w").write(repr(job_return.return_value))
    """
    own(source, module="noting")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path / "own")
        run = train("+hydra.callbacks.note._target_=noting.Note")
    assert float((tmp_path / "returned").read_text()) == run.column("val_accuracy")[-1]
    assert run.result["config"]["data"]["val_split"] == "track"


def test_an_experiments_values_reach_its_target_even_if_they_equal_ours(own, train):
    yaml = "# @package _global_\noptimizer: {_target_: torch.optim.SGD, lr: 0.01, momentum: 0.9}"
    keys = train(*own(experiment=yaml), "rounds=1").result["config"]["optimizer"]
    assert (keys["lr"], keys["momentum"], keys.get("weight_decay")) == (0.01, 0.9, None)


def test_an_included_yaml_that_ours_would_hide_is_refused(own, refusal, tmp_path):
    settings = own(callbacks="defaults: [early_stopping]")
    (tmp_path / "own" / "callbacks" / "early_stopping.yaml").write_text("early_stopping: null")
    assert "Rename it" in refusal(*settings)
    assert "logger=csv" in refusal("logger=null")


def test_a_callbacks_folder_is_the_runs_and_no_setting(own, tmp_path):
    yaml = "_target_: lightning.pytorch.callbacks.ModelCheckpoint\n"
    yaml += "dirpath: ${hydra:runtime.output_dir}/kept"
    tiny = (own(callbacks=yaml)[1], "data=drawn", "encoder=cnn", "rounds=1", "logger=csv")
    for seed in "01":
        api.train(*tiny, f"seed={seed}", folder=tmp_path / seed, config_dir=tmp_path / "own")
    assert len(list(tmp_path.glob("?/kept/*.ckpt"))) == 2
    assert api.load_runs(tmp_path).summary["seeds"].tolist() == [2]


def test_a_logger_named_on_the_command_line(train):
    run = train("logger=wandb", "logger._target_=lightning.pytorch.loggers.CSVLogger", "rounds=1")
    assert list(run.folder.glob("lightning_logs/*/metrics.csv")) and not list(
        run.folder.glob("wandb")
    )
