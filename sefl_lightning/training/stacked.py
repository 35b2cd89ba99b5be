"""Many copies of a small model, each with its own weights and batch, in one computation."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from sefl_lightning.models.weights import Weights
from sefl_lightning.training.small_products import SmallProducts

CHANNELWISE = (nn.ReLU, nn.MaxPool2d, nn.AvgPool2d)
# Beyond these, the pooled kernel's filters or strips outgrow the cache.
MOST_FILTERS, LONGEST_FILTER, MOST_VALUES = 64, 1024, 2**14
# Below this, the way through NumPy costs more than it saves.
FEWEST_MULTIPLICATIONS = 2**19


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


def _fits(model: nn.Module, dimensions: int) -> bool:
    """Whether linear layers get vectors, and convolutions and pools get maps."""
    for _, layer in _layers(model):
        if isinstance(layer, nn.Flatten):
            dimensions = 1
        elif not isinstance(layer, nn.ReLU) and dimensions != (
            1 if type(layer) is nn.Linear else 3
        ):
            return False
    return True


def can_stack(model: nn.Module, dimensions: int) -> bool:
    """`dimensions` are those of one input."""
    # What is used twice is listed once, so the walk below would miss its second use.
    reused = any(
        len(list(walk(remove_duplicate=False))) > len(list(walk()))
        for walk in (model.named_modules, model.named_parameters)
    )
    # The walk would skip hooks too, such as those that compute a pruned or normalised weight.
    hooked = any(own._forward_hooks or own._forward_pre_hooks for own in model.modules())
    known = all(_stacks(layer) for _, layer in _layers(model))
    return known and not (reused or hooked) and _fits(model, dimensions)


class Stacked:
    """Images run as one grouped convolution, and vectors as one batched matrix product."""

    def __init__(self, model: nn.Module) -> None:
        self._layers = list(_layers(model))

    def __call__(self, weights: Weights, inputs: Tensor) -> Tensor:
        """Weights are (copies, ...), and inputs and scores are (copies, batch, ...)."""
        x, layers = inputs, self._layers[::-1]
        while layers:
            name, layer = layers.pop()
            if not isinstance(layer, nn.Conv2d | nn.Linear):
                x = _without_weights(layer, x)
                continue
            weight, bias = weights[f"{name}weight"], weights.get(f"{name}bias")
            bias = weight.new_zeros(weight.shape[:2]) if bias is None else bias
            if not isinstance(layer, nn.Conv2d):
                x = _multiply(x, weight, bias)
            elif _is_small(layer, x) and _take_pool(layers):
                x = _convolve_and_pool(layer, x, weight, bias)
            else:
                x = _convolve(layer, x, weight, bias)
        return x


def _in_fp32_on_cpu(inputs: Tensor) -> bool:
    return inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _is_small(layer: nn.Conv2d, maps: Tensor) -> bool:
    """Whether it suits the pooled kernel, which has one thread and cannot beat PyTorch on many."""
    plain = layer.stride == layer.dilation == (1, 1) and not isinstance(layer.padding, str)
    filters = layer.groups == 1 and layer.out_channels <= MOST_FILTERS
    short = layer.weight.shape[1:].numel() <= LONGEST_FILTER
    fits = plain and filters and short and maps.shape[2:].numel() <= MOST_VALUES
    return fits and _in_fp32_on_cpu(maps) and torch.get_num_threads() <= 2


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


def _as_groups(operation: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """Runs it on (batch, copies × channels, height, width), channels last."""
    grouped = maps.permute(1, 3, 4, 0, 2).flatten(3).contiguous().permute(0, 3, 1, 2)
    return operation(grouped).unflatten(1, (len(maps), -1)).transpose(0, 1)


def _without_weights(layer: nn.Module, x: Tensor) -> Tensor:
    if isinstance(layer, nn.Flatten):
        return x.flatten(2)
    return _as_groups(layer, x) if x.dim() == 5 else layer(x)


def _convolve(layer: nn.Conv2d, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    def convolve(grouped: Tensor) -> Tensor:
        filters, groups = weight.flatten(0, 1), layer.groups * len(weight)
        return functional.conv2d(
            grouped, filters, bias.flatten(), layer.stride, layer.padding, layer.dilation, groups
        )

    return _as_groups(convolve, maps)


def _convolve_and_pool(layer: nn.Conv2d, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # Here, because only these models need wait for Numba.
    from sefl_lightning.training.pooled.convolution import PooledConvolution

    tall, wide = map(int, layer.padding)
    maps = functional.pad(maps, (wide, wide, tall, tall)) if tall or wide else maps
    return PooledConvolution.apply(maps, weight, bias)


def _multiply(vectors: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    worth_it = vectors.numel() * weight.shape[1] >= FEWEST_MULTIPLICATIONS
    if worth_it and _in_fp32_on_cpu(vectors) and torch.get_num_threads() == 1:
        return SmallProducts.apply(vectors, weight, bias)
    # Weight on the left, so that its gradient comes out in its own layout.
    return torch.baddbmm(bias[..., None], weight, vectors.mT).mT
