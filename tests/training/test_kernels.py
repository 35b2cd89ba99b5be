"""Each kernel beside PyTorch in float64, on each copy alone."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from sefl_lightning.training.kernels.batch_norm import BatchNorm
from sefl_lightning.training.kernels.convolution import FirstConvolution
from sefl_lightning.training.kernels.descent import descend
from sefl_lightning.training.kernels.lstm import LSTMLayer
from sefl_lightning.training.kernels.winograd import Winograd

COPIES = 2
sides, batches = st.tuples(st.integers(5, 14), st.integers(5, 14)), st.integers(1, 7)


def normal(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(COPIES, *own, generator=generator).requires_grad_() for own in shapes]


def compare(ours, plain, *operands, within=1e-5):
    """The result and each gradient, within a share of its largest value."""
    found = ours(*operands)
    expected = torch.stack([plain(*(own[i].double() for own in operands)) for i in range(COPIES)])
    slopes, leaves = normal(found.shape[1:])[0], [own for own in operands if own.requires_grad]
    results = (
        [own, *torch.autograd.grad(own, leaves, slopes)] for own in (found, expected.float())
    )
    for own, right in zip(*results, strict=True):
        torch.testing.assert_close(own, right, atol=within * right.abs().max().item(), rtol=0)


def conv2d(*settings):
    def run(maps, weight, bias):
        first = maps.movedim(3, 1), weight.movedim(3, 1)
        return functional.conv2d(*first, bias, *settings).movedim(1, 3)

    return run


@given(batches, sides, st.tuples(st.integers(1, 3), st.integers(1, 5)), st.integers(0, 1))
def test_winograd_is_a_convolution(batch, sides, sixteens, padding):
    inputs, outputs = (16 * own for own in sixteens)
    operands = normal((batch, *sides, inputs), (outputs, 3, 3, inputs), (outputs,))
    compare(lambda *own: Winograd.apply(*own, padding), conv2d(1, padding), *operands)


@given(batches, sides, st.integers(1, 4), st.integers(1, 100), st.data())
def test_the_first_convolution_is_one(batch, sides, inputs, outputs, data):
    size, stride, padding = (
        data.draw(st.tuples(*[st.integers(*ends)] * 2)) for ends in ((1, 5), (1, 3), (0, 3))
    )
    maps, *weights = normal((batch, *sides, inputs), (outputs, *size, inputs), (outputs,))
    plain = conv2d(stride, padding)
    compare(
        lambda *own: FirstConvolution.apply(*own, stride, padding), plain, maps.detach(), *weights
    )


@given(batches, sides, st.integers(1, 40), st.booleans(), st.sampled_from(["", "add", "pool"]))
def test_batch_norm_and_what_follows_it(batch, sides, channels, rectifies, then):
    shape = batch, 2 * sides[0], 2 * sides[1], channels
    maps, affine, shortcut = normal(shape, (2, channels), shape)
    maps.data[:, 0, :2] = 1  # Ties.
    shortcut.data = shortcut.data.flip(1, 2)

    def ours(maps, affine, shortcut=None):
        return BatchNorm.apply(maps, shortcut, affine, rectifies, then == "pool", 1e-3)[0]

    def plain(maps, affine, shortcut=None):
        out = functional.batch_norm(maps.movedim(3, 1), None, None, *affine, True, eps=1e-3)
        out = (functional.max_pool2d(out, 2) if then == "pool" else out).movedim(1, 3)
        out = out if shortcut is None else out + shortcut
        return out.relu() if rectifies else out

    compare(ours, plain, maps, affine, *[shortcut] * (then == "add"), within=1e-4)


def test_batch_norms_variance_survives_a_large_mean():
    maps, affine = normal((20, 32, 32, 3), (2, 3))
    _, moments = BatchNorm.apply(maps + 1000, None, affine, False, False, 1e-5)
    variance, mean = torch.var_mean((maps + 1000).double(), dim=(1, 2, 3), correction=0)
    torch.testing.assert_close(moments, torch.stack([mean, variance], 1).float(), atol=0, rtol=1e-5)


@given(
    st.integers(1, 6),
    batches,
    st.integers(1, 40),
    st.integers(2, 50),
    st.sampled_from([0.01, 1, 30]),
)
def test_the_lstm_layer_is_one(steps, batch, features, hidden, scale):
    shapes = (steps, batch, features), (batch, hidden), (batch, hidden)
    *operands, weight = normal(*shapes, (4 * hidden, hidden + features + 1))

    def ours(inputs, state, cell, weight):
        states, cell = LSTMLayer.apply(inputs * scale, state, cell, weight / 5)
        return torch.cat([states, cell[:, None]], dim=1)

    def plain(inputs, state, cell, weight):
        recurrent, entering, bias = (weight / 5).split([hidden, features, 1], dim=1)
        weights, start = (
            [entering, recurrent, bias[:, 0], 0 * bias[:, 0]],
            (state[None], cell[None]),
        )
        states, _, cell = torch.lstm(inputs * scale, start, weights, True, 1, 0, True, False, False)
        return torch.cat([states, cell])

    compare(ours, plain, *operands, weight, within=1e-4)


@given(batches, st.integers(1, 150), st.integers(1, 90), st.sampled_from([0.0, 0.3, 10.0]))
def test_descent_is_a_step_of_sgd(batch, inputs, outputs, decay):
    shapes = (outputs, inputs), (batch, inputs), (batch, outputs)
    weight, vectors, slopes = (own.detach() for own in normal(*shapes))
    expected = weight - 0.1 * (slopes.mT @ vectors + decay * weight)
    descend(weight, vectors, slopes, (COPIES, batch, inputs, outputs), 0.1, decay)
    torch.testing.assert_close(weight, expected)


@pytest.mark.parametrize("pools", [False, True])
def test_divergence_is_not_hidden(pools):
    maps, affine = normal((3, 4, 4, 2), (2, 2))
    maps.data[0, 1, 1, 1, 0] = torch.nan
    out, _ = BatchNorm.apply(maps, None, affine, True, pools, 1e-5)
    assert (
        out[0, ..., 0].isnan().all() and out[0, ..., 1].isfinite().all() and out[1].isfinite().all()
    )
