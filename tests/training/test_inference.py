import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from sefl_lightning.core.errors import InputError
from sefl_lightning.models import resnet as resnets
from sefl_lightning.models.profile import profile
from sefl_lightning.models.small import cnn
from sefl_lightning.training.inference import FrozenEncoder

CPU = torch.device("cpu")
PIXELS = np.random.default_rng(0).integers(256, size=(6, 48, 48, 3), dtype=np.uint8)


def torchvision_network(name, path):
    """With batch-norm statistics that folding could get wrong."""
    torch.manual_seed(0)
    network = torchvision.models.get_model(name)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor, low, high in (
                (layer.running_var, 1, 2),
                (layer.weight, 0.5, 1),
                (layer.running_mean, -0.2, 0.2),
                (layer.bias, -0.2, 0.2),
            ):
                nn.init.uniform_(tensor, low, high)
    save_file(network.state_dict(), path)
    network.fc = nn.Identity()
    return network.eval()


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_fast_path_matches_eager_torchvision(name, tmp_path):
    network = torchvision_network(name, tmp_path / "weights")
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = (
        network(normalise(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255)).detach().numpy()
    )
    encoder = resnets.resnet(name, 48, True, tmp_path / "weights")
    for precision, tolerance in (("fp32", 1e-5), ("bf16", 0.02)):
        frozen = FrozenEncoder(encoder, CPU, precision)
        frozen.batch_size = 8
        features = frozen(PIXELS)
        assert np.linalg.norm(features - expected) < tolerance * np.linalg.norm(expected)
        assert (frozen(PIXELS[4:]) == features[4:]).all()


def test_the_digest_follows_weights_size_and_precision():
    def digest(seed=0, size=16, precision="fp32"):
        torch.manual_seed(seed)
        return FrozenEncoder(cnn(size, 3), CPU, precision).digest

    assert digest() == digest()
    assert len({digest(), digest(seed=1), digest(size=17), digest(precision="bf16")}) == 4


def test_flops_and_parameters_are_the_published_ones():
    published = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.meta
    whole = profile(
        nn.Sequential(resnets.resnet("resnet18", 224, False).layers, nn.Linear(512, 1000)),
        (3, 224, 224),
    )
    assert whole.parameters == published["num_params"]
    assert whole.flops / 2e9 == pytest.approx(published["_ops"], abs=1e-3)
    assert (
        profile(nn.Sequential(cnn(28, 1).layers, nn.Linear(50, 10)), (1, 28, 28)).parameters
        == 21_840
    )


def test_weights_that_cannot_be_had_or_do_not_fit(tmp_path, monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr(resnets, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(resnets, "hf_hub_download", unreachable)
    save_file({"conv1.weight": torch.zeros(1)}, tmp_path / "other")
    torch.save({}, tmp_path / "pickle")
    for weights, cause in (
        (None, "pretrained=false"),
        (tmp_path / "other", "do not fit"),
        (tmp_path / "pickle", "Cannot read"),
    ):
        with pytest.raises(InputError, match=cause):
            resnets.resnet("resnet18", 224, True, weights)
