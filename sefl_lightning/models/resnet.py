"""torchvision's ResNets, with its ImageNet weights."""

from collections import OrderedDict
from pathlib import Path

import torchvision
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

from sefl_lightning.core.checks import Flag, PathKey
from sefl_lightning.core.errors import InputError, require
from sefl_lightning.models.encoder import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    Encoder,
    ImageSize,
    Preprocessing,
)
from sefl_lightning.models.weights import read_weights

NAMES = ("resnet18", "resnet34", "resnet50", "resnet101")
WEIGHTS_FILE = "model.safetensors"
CONTRAST_FLOOR = 2.55


def resnet(
    name: str, image_size: ImageSize, pretrained: Flag, weights: PathKey | None = None
) -> Encoder:
    require(name in NAMES, f"There is no ResNet called {name}. For other models, use encoder=timm.")
    network = torchvision.models.get_model(name)
    network.fc = nn.Identity()
    if pretrained:
        _load(network, name, Path(weights).expanduser() if weights else published_weights(name))
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        # Pooling before the ReLU gives the same output for a quarter of the ReLU's work.
        (part, getattr(network, part))
        for part in ("conv1", "bn1", "maxpool", "relu")
    )
    for stage in ("layer1", "layer2", "layer3", "layer4"):
        layers.update((f"{stage}_{i}", block) for i, block in enumerate(getattr(network, stage)))
    last_block = len(layers) - 1
    layers.update(pool=network.avgpool, flatten=nn.Flatten())
    preprocessing = Preprocessing(image_size, IMAGENET_MEAN, IMAGENET_DEVIATION)
    return Encoder(nn.Sequential(layers), preprocessing, pretrained, last_block)


def shallow(image_size: ImageSize, pretrained: Flag, weights: PathKey | None = None) -> Encoder:
    """ResNet-18's flattened layer2 maps, which keep the detail that later layers throw away."""
    whole = resnet("resnet18", image_size, pretrained, weights)
    names = [name for name, _ in whole.layers.named_children()]
    encoder = whole.up_to(names.index("layer3_0"))
    encoder.layers.add_module("flatten", nn.Flatten())
    return encoder


class EvenContrast(nn.Module):
    """Each image to mean 0 and deviation 1. The floor keeps a blank one from becoming noise."""

    def forward(self, pixels: Tensor) -> Tensor:
        centred = pixels.float() - pixels.float().mean(dim=(1, 2, 3), keepdim=True)
        deviation = centred.square().mean(dim=(1, 2, 3), keepdim=True).sqrt()
        return (centred / (deviation + CONTRAST_FLOOR)).to(pixels.dtype)


def early(image_size: ImageSize, pretrained: Flag, weights: PathKey | None = None) -> Encoder:
    """ResNet-18's flattened layer1 maps, without the max-pool, of images with even contrast."""
    whole = dict(resnet("resnet18", image_size, pretrained, weights).layers.named_children())
    layers: OrderedDict[str, nn.Module] = OrderedDict(contrast=EvenContrast())
    layers.update((name, whole[name]) for name in ("conv1", "bn1", "relu", "layer1_0", "layer1_1"))
    layers.update(flatten=nn.Flatten())
    # Pixels stay whole numbers, which bf16 holds exactly.
    unscaled = Preprocessing(image_size, (0.0,) * 3, (1 / 255,) * 3)
    return Encoder(nn.Sequential(layers), unscaled, pretrained)


def published_weights(name: str) -> Path:
    repository = f"timm/{name}.tv_in1k"
    cached = try_to_load_from_cache(repository, WEIGHTS_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # The hub's client raises its HTTP library's errors as they come.
        raise InputError(
            f"Cannot download {name}'s weights from {repository} on Hugging Face "
            f"({type(error).__name__}). Check the connection, pass encoder.weights=FILE, "
            "or run with random weights: encoder.pretrained=false."
        ) from None


def _load(network: nn.Module, name: str, path: Path) -> None:
    state = read_weights(path)
    try:
        network.load_state_dict({key: value for key, value in state.items() if key[:3] != "fc."})
    except RuntimeError:
        raise InputError(
            f"The weights in {path} do not fit {name}. Pass torchvision's {name}."
        ) from None
