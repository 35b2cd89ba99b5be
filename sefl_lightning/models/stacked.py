"""Many copies of a small model, each with its own weights and batch, in one computation."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from sefl_lightning.models.weights import Weights

CHANNELWISE = (nn.ReLU, nn.MaxPool2d, nn.AvgPool2d)


def _layers(model: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    if type(model) is nn.Sequential:
        for name, child in model.named_children():
            yield from _layers(child, f"{prefix}{name}.")
    else:
        yield prefix, model


def _stacks(layer: nn.Module) -> bool:
    if type(layer) is nn.Conv2d:
        return layer.padding_mode == "zeros"
    if type(layer) is nn.Flatten:
        return (layer.start_dim, layer.end_dim) == (1, -1)
    return type(layer) in (nn.Linear, *CHANNELWISE)


def can_stack(model: nn.Module) -> bool:
    # A layer that is used twice is listed once, so the walk below would skip its second use.
    reused = len(list(model.named_modules(remove_duplicate=False))) > len(list(model.modules()))
    return not reused and all(_stacks(layer) for _, layer in _layers(model))


class Stacked:
    """Images run as one grouped convolution, and vectors as one batched matrix product."""

    def __init__(self, model: nn.Module) -> None:
        self._layers = list(_layers(model))

    def __call__(self, weights: Weights, inputs: Tensor) -> Tensor:
        """Weights are (copies, ...), and inputs and scores are (copies, batch, ...)."""
        copies, batch = inputs.shape[:2]
        x = inputs
        if x.dim() == 5:
            # To (batch, copies × channels, height, width), channels last.
            x = x.permute(1, 3, 4, 0, 2).flatten(3).contiguous().permute(0, 3, 1, 2)
        for name, layer in self._layers:
            weight, bias = weights.get(f"{name}weight"), weights.get(f"{name}bias")
            if isinstance(layer, nn.Conv2d):
                assert weight is not None
                x = functional.conv2d(
                    x,
                    weight.flatten(0, 1),
                    None if bias is None else bias.flatten(),
                    layer.stride,
                    layer.padding,
                    layer.dilation,
                    layer.groups * copies,
                )
            elif isinstance(layer, nn.Linear):
                assert weight is not None
                # Weight on the left, so that its gradient comes out in its own layout.
                x = (
                    torch.bmm(weight, x.mT)
                    if bias is None
                    else torch.baddbmm(bias[..., None], weight, x.mT)
                )
                x = x.mT
            elif isinstance(layer, nn.Flatten):
                x = x.reshape(batch, copies, -1).transpose(0, 1) if x.dim() == 4 else x
            else:
                x = layer(x)
        return x
