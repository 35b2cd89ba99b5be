"""Many copies of a small model, each with its own weights and batch, in one computation."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from sefl_lightning.models.weights import Weights

CHANNELWISE = (nn.ReLU, nn.MaxPool2d, nn.AvgPool2d)
# Beyond these, the pooled kernel's sums outgrow the registers, or its strips the cache.
MOST_FILTERS, LONGEST_FILTER, MOST_VALUES = 64, 1024, 2**14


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
        if x.dim() == 5 and type(self._layers[0][1]) is nn.Flatten:
            x = x.flatten(2)
        elif x.dim() == 5:
            # To (batch, copies × channels, height, width), channels last.
            x = x.permute(1, 3, 4, 0, 2).flatten(3).contiguous().permute(0, 3, 1, 2)
        layers = self._layers[::-1]
        while layers:
            name, layer = layers.pop()
            bias = weights.get(f"{name}bias")
            if isinstance(layer, nn.Conv2d):
                and_pool = _is_small(layer, x) and _take_pool(layers)
                x = _convolve(layer, x, weights[f"{name}weight"], bias, and_pool)
            elif isinstance(layer, nn.Linear):
                x = _multiply(x, weights[f"{name}weight"], bias)
            elif isinstance(layer, nn.Flatten):
                x = x.reshape(batch, copies, -1).transpose(0, 1) if x.dim() == 4 else x
            else:
                x = layer(x)
        return x


def _is_small(layer: nn.Conv2d, maps: Tensor) -> bool:
    """Whether it suits the pooled kernel, which has one thread and cannot beat PyTorch on many."""
    plain = layer.stride == layer.dilation == (1, 1) and not isinstance(layer.padding, str)
    in_fp32 = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    filters = layer.out_channels // layer.groups <= MOST_FILTERS
    short = layer.weight[0].numel() <= LONGEST_FILTER
    few_values = maps.shape[2] * maps.shape[3] * layer.in_channels <= MOST_VALUES
    fits = plain and in_fp32 and filters and short and few_values
    return fits and maps.is_cpu and torch.get_num_threads() <= 2


def _halves(layer: nn.Module) -> bool:
    if type(layer) is not nn.MaxPool2d:
        return False
    settings = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ceil_mode)
    return settings == (2, 2, 0, 1, False)


def _take_pool(following: list[tuple[str, nn.Module]]) -> bool:
    """Removes the next two layers if they are a 2 × 2 max-pool and a ReLU, which commute."""
    pair = [layer for _, layer in following[-2:]]
    if found := any(map(_halves, pair)) and nn.ReLU in map(type, pair):
        del following[-2:]
    return found


def _convolve(
    layer: nn.Conv2d, maps: Tensor, weight: Tensor, bias: Tensor | None, and_pool: bool
) -> Tensor:
    groups = layer.groups * len(weight)
    weight, bias = weight.flatten(0, 1), None if bias is None else bias.flatten()
    if not and_pool:
        return functional.conv2d(
            maps, weight, bias, layer.stride, layer.padding, layer.dilation, groups
        )
    # Here, because only these models need wait for Numba.
    from sefl_lightning.models.pooled_convolution import PooledConvolution

    tall, wide = map(int, layer.padding)
    maps = functional.pad(maps, (wide, wide, tall, tall)) if tall or wide else maps
    return PooledConvolution.apply(maps, weight, torch.zeros(len(weight)) if bias is None else bias)


def _multiply(vectors: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # Weight on the left, so that its gradient comes out in its own layout.
    if bias is None:
        return torch.bmm(weight, vectors.mT).mT
    return torch.baddbmm(bias[..., None], weight, vectors.mT).mT
