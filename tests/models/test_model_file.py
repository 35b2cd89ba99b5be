import pytest
import torch

from sefl_lightning.core.errors import InputError
from sefl_lightning.deploy.loading import load_model
from sefl_lightning.methods.averaging import FedAvg


@pytest.fixture
def saved(train, monkeypatch):
    """A run whose method changes the encoder's layers before they are saved."""

    def call(change):
        built, plain = [], FedAvg.classifier

        def classifier(method):
            built.append(plain(method))
            built[-1].encoder = torch.nn.Sequential(*built[-1].encoder)
            change(built[-1].encoder)
            return built[-1]

        monkeypatch.setattr(FedAvg, "classifier", classifier)
        return train("method=fedavg", "encoder=mlp", "rounds=1").folder, built[-1].cpu()

    return call


@pytest.mark.parametrize(
    "change",
    [lambda layers: layers.pop(4), lambda layers: layers.add_module("4", layers[2])],
    ids=["cut short", "one layer twice"],
)
def test_an_encoder_loads_with_the_layers_that_it_had(saved, change):
    folder, classifier = saved(change)
    pixels = torch.randint(256, (5, 16, 16, 3), dtype=torch.uint8)
    torch.testing.assert_close(load_model(folder).classifier(pixels), classifier(pixels))


def test_a_replaced_layer_without_weights_is_not_taken_for_ours(saved):
    folder, _ = saved(lambda layers: layers.add_module("4", torch.nn.Tanh()))
    with pytest.raises(InputError, match="of your own"):
        load_model(folder)
