import pytest
import torch
from torch import nn

from sefl_lightning.core.errors import InputError
from sefl_lightning.models.model_file import Classifier, SavedModel, load_model, save_model
from sefl_lightning.models.small import mlp


def saved(path, change):
    encoder = mlp(8, 3)
    change(encoder.layers)
    classifier = Classifier(encoder.preprocessing, encoder.layers, nn.Sequential(nn.Linear(200, 2)))
    settings = {"name": "mlp", "_target_": "sefl_lightning.models.small.mlp"}
    save_model(path, SavedModel(classifier, ["a", "b"], None, "fp32"), settings)
    return classifier


@pytest.mark.parametrize(
    "change",
    [lambda layers: layers.pop(4), lambda layers: layers.add_module("4", layers[2])],
    ids=["cut short", "one layer twice"],
)
def test_an_encoder_loads_with_the_layers_that_it_had(tmp_path, change):
    classifier = saved(tmp_path / "model", change)
    pixels = torch.randint(256, (5, 8, 8, 3), dtype=torch.uint8)
    torch.testing.assert_close(
        load_model(tmp_path / "model").classifier(pixels), classifier(pixels)
    )


def test_a_replaced_layer_without_weights_is_not_taken_for_ours(tmp_path):
    saved(tmp_path / "model", lambda layers: layers.add_module("4", nn.Tanh()))
    with pytest.raises(InputError, match="of your own"):
        load_model(tmp_path / "model")
