import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.func import functional_call

from sefl_lightning.models import pooled_convolution
from sefl_lightning.models.stacked import Stacked


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def compare(model, shape, copies=3):
    """Scores and all gradients, beside PyTorch's on each copy alone. Returns the fused layers."""
    torch.manual_seed(0)
    weights = {
        name: torch.randn(copies, *own.shape).requires_grad_()
        for name, own in model.named_parameters()
    }
    inputs = torch.randn(copies, 4, *shape)
    inputs[:, 0] = 1  # Ties in every window.
    leaves = [inputs.requires_grad_(), *weights.values()]
    fused = sum(pooled_convolution._forward.cache_info()[:2])
    found = Stacked(model)(weights, inputs)
    expected = torch.stack(
        [
            functional_call(model, {name: own[i] for name, own in weights.items()}, inputs[i])
            for i in range(copies)
        ]
    )
    slopes = torch.randn_like(expected)
    slopes[:, 0] = 0
    torch.testing.assert_close(
        [found, *torch.autograd.grad(found, leaves, slopes)],
        [expected, *torch.autograd.grad(expected, leaves, slopes)],
        atol=2e-3,
        rtol=1e-4,
    )
    return sum(pooled_convolution._forward.cache_info()[:2]) - fused


@settings(max_examples=6)
@given(
    channels=st.tuples(st.integers(1, 9), st.integers(1, 35)),
    kernel=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    sides=st.tuples(st.integers(6, 11), st.integers(6, 11)),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    groups=st.integers(1, 2),
    bias=st.booleans(),
    after=st.permutations([nn.ReLU(), nn.MaxPool2d(2)]),
)
def test_any_small_convolution_matches_pytorch(
    channels, kernel, sides, padding, groups, bias, after
):
    inputs, outputs = (groups * count for count in channels)
    layer = nn.Conv2d(inputs, outputs, kernel, padding=padding, groups=groups, bias=bias)
    assert compare(nn.Sequential(layer, *after, nn.Flatten()), (inputs, *sides)) == 1


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Conv2d(2, 3, 3, stride=2), nn.MaxPool2d(2), nn.ReLU()],
        [nn.Conv2d(2, 3, 3, padding="same"), nn.MaxPool2d(2), nn.ReLU()],
        [nn.Conv2d(2, 3, 3), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()],
        [nn.Conv2d(2, 3, 3), nn.MaxPool2d(3), nn.ReLU()],
        [nn.Conv2d(2, 3, 3), nn.AvgPool2d(2), nn.ReLU()],
        [nn.Conv2d(2, 3, 3), nn.MaxPool2d(2)],
    ],
)
def test_other_layers_take_pytorchs_kernels(layers):
    assert compare(nn.Sequential(*layers, nn.Flatten()), (2, 9, 9)) == 0
