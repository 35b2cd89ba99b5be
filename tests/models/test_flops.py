import copy
from contextlib import nullcontext

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, ones
from torch.nn import functional as F
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.flop_counter import FlopCounterMode, register_flop_formula

from sefl_lightning.models.conv_head import conv_head
from sefl_lightning.models.flops import count_flops
from sefl_lightning.models.profile import profile
from sefl_lightning.models.resnet import early, resnet, shallow
from sefl_lightning.models.small import cnn, mlp


@pytest.fixture(autouse=True)
def every_operator_is_known(caplog):
    torch.manual_seed(0)
    yield
    assert [r.args for r in caplog.get_records("call") if "test_flops::" not in r.message] == []


def flops(function, *args, **kwargs):
    return count_flops(lambda: function(*args, **kwargs))


def conv(inputs, outputs, kernel, side):
    return 2 * inputs * outputs * kernel**2 * side**2


def basic_stage(width, side):
    """Two of ResNet-18's blocks, the first of which halves the side."""
    half = width // 2
    return conv(half, width, 3, side) + conv(half, width, 1, side) + 3 * conv(width, width, 3, side)


def test_small_networks_cost_their_products_alone():
    assert cnn(28, 1).profile.flops == conv(1, 10, 5, 24) + conv(10, 20, 5, 8) + 2 * 320 * 50
    assert mlp(28, 1).profile.flops == 2 * (784 * 200 + 200 * 200)
    assert profile(nn.Linear(512, 43), (512,)).flops == 2 * 512 * 43
    head = conv(4, 8, 3, 7) + conv(8, 16, 3, 4) + conv(16, 16, 3, 4) + conv(16, 16, 3, 2)
    assert profile(conv_head(4, 8, 10), (4, 7, 7)).flops == head + 2 * 16 * 10


def test_resnet18_and_its_parts_cost_what_is_published():
    stem = conv(3, 64, 7, 112) + 4 * conv(64, 64, 3, 56)
    whole = stem + basic_stage(128, 28) + basic_stage(256, 14) + basic_stage(512, 7)
    encoder = resnet("resnet18", 224, False)
    assert encoder.profile.flops == whole
    assert round((whole + 2 * 512 * 1000) / 2e9, 3) == 1.814
    assert shallow(224, False).profile.flops == stem + basic_stage(128, 28)
    server = nn.Sequential(encoder.layers[encoder.last_block :], nn.Linear(512, 10))
    assert profile(server, (512, 7, 7)).flops == 2 * conv(512, 512, 3, 7) + 2 * 512 * 10


def test_resnet50_costs_its_convolutions():
    layers = resnet("resnet50", 32, False).layers.eval()
    with FlopCounterMode(display=False) as convolutions:
        layers(ones(1, 3, 32, 32))
    assert flops(layers, ones(1, 3, 32, 32)) == convolutions.get_total_flops()


def test_early_pays_for_its_contrast_step():
    contrast = 5 * 3 * 32 * 32 + 2
    products = conv(3, 64, 7, 16) + 4 * conv(64, 64, 3, 16)
    assert early(32, False).profile.flops == contrast + products


MAPS, SQUARE = ones(1, 4, 6, 6), torch.eye(6)
BOXES = torch.tensor([[0.0, 0, 4, 6], [1, 1, 3, 3]])
CASES = {
    "mm": (lambda: ones(2, 3) @ ones(3, 5), 2 * 30),
    "mm into": (lambda: torch.mm(ones(2, 3), ones(3, 5), out=ones(2, 5)), 2 * 30),
    "addmm in place": (lambda: ones(2, 5).addmm_(ones(2, 3), ones(3, 5)), 2 * 30),
    "bmm": (lambda: ones(7, 2, 3) @ ones(7, 3, 5), 2 * 210),
    "addbmm": (lambda: ones(2, 5).addbmm(ones(7, 2, 3), ones(7, 3, 5)), 2 * 210),
    "mv": (lambda: ones(2, 3) @ ones(3), 2 * 6),
    "dot": (lambda: ones(3) @ ones(3), 2 * 3),
    "einsum": (lambda: torch.einsum("bij,kj->bik", ones(7, 2, 3), ones(5, 3)), 2 * 210),
    "sparse": (lambda: torch.sparse.mm(SQUARE.to_sparse(), ones(6, 5)), 2 * 6 * 5),
    "bilinear": (lambda: nn.Bilinear(3, 4, 5)(ones(2, 3), ones(2, 4)), 2 * 2 * 5 * (12 + 4)),
    "conv1d": (lambda: nn.Conv1d(2, 3, 4)(ones(1, 2, 8)), 2 * 24 * 5),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2)(ones(1, 2, 4, 4, 4)), 2 * 48 * 27),
    "grouped": (lambda: nn.Conv2d(4, 6, 3, groups=2)(MAPS), conv(2, 6, 3, 4)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, groups=2)(MAPS), conv(4, 3, 3, 6)),
    "cdist": (lambda: torch.cdist(ones(4, 3), ones(5, 3), p=1), 3 * 60),
    "large cdist": (lambda: torch.cdist(ones(40, 3), ones(50, 3)), 3 * 6000),
    "fft": (lambda: torch.fft.fft(ones(3, 16, dtype=torch.cfloat)), 3 * 5 * 16 * 4),
    "real fft": (lambda: torch.fft.irfft2(torch.fft.rfft2(ones(4, 8))), 5 * 32 * 5),
    "sort": (lambda: ones(16, 3).sort(dim=0), 48 * 4),
    "stable sort": (lambda: ones(16, 3).argsort(dim=0, stable=True), 48 * 4),
    "topk": (lambda: ones(100).topk(4), 100 * 2),
    "cholesky": (lambda: torch.linalg.cholesky(SQUARE), 6**3 // 3),
    "solve": (lambda: torch.linalg.solve(SQUARE, ones(6, 2)), 2 * 6**3 // 3 + 2 * 36 * 2),
    "inverse": (lambda: torch.linalg.inv(SQUARE.expand(3, 6, 6)), 3 * 2 * 6**3),
    "svd": (lambda: torch.linalg.svd(ones(3, 6)), 6 * 6 * 9 + 20 * 27),
    "eigh": (lambda: torch.linalg.eigh(SQUARE), 9 * 6**3),
    "roi_align": (lambda: torchvision.ops.roi_align(MAPS, [BOXES], 2, 1, 2), 8 * 32 * 4),
    "adaptive roi_align": (lambda: torchvision.ops.roi_align(MAPS, [BOXES], 2), 8 * 16 * (6 + 1)),
    "nms": (lambda: torchvision.ops.nms(BOXES, ones(2), 0.5), 2 + 13),
    "deform_conv": (
        lambda: torchvision.ops.deform_conv2d(MAPS, ones(1, 18, 4, 4), ones(5, 4, 3, 3)),
        conv(4, 5, 3, 4) + 8 * 4 * 9 * 16,
    ),
    "penalty": (lambda: 0.01 * (ones(50) - ones(50)).square().sum(), 3 * 50 + 1),
    "sum of dots": (lambda: ones(3) @ ones(3) + ones(3) @ ones(3), 13),
    "foreach": (lambda: torch._foreach_sub([ones(3), ones(4)], [ones(3), ones(4)]), 7),
    "pooled input": (lambda: F.max_pool2d(MAPS, 3, 1), 4 * 16 * 9),
    "pooled series": (lambda: F.max_pool1d(ones(1, 2, 8), 2), 16),
    "mean of input": (lambda: MAPS.mean(dim=(2, 3)), 144),
    "normed input": (lambda: nn.BatchNorm2d(4)(MAPS).relu(), 3 * 144),
    "gelu": (lambda: F.gelu(SQUARE @ SQUARE).relu(), 2 * 216 + 2 * 36),
    "overwritten": (lambda: (SQUARE @ SQUARE).tanh_().relu_(), 2 * 216 + 2 * 36),
    "copied": (lambda: (SQUARE @ SQUARE).T.contiguous().relu() + SQUARE, 2 * 216),
    "all pairs": (lambda: (SQUARE @ SQUARE)[:, None] + SQUARE, 2 * 216 + 216),
    "instance norm": (lambda: F.instance_norm(nn.Conv2d(4, 4, 1)(MAPS)), (8 + 7) * 144),
    "resize": (lambda: F.interpolate(MAPS, scale_factor=2, mode="bilinear"), 8 * 4 * 144),
    "bag": (lambda: nn.EmbeddingBag(9, 4)(ones(2, 3).long()), 6 * 4),
    "adding write": (lambda: ones(4, 3).index_put_((ones(2).long(),), ones(()), True), 2 * 3),
    "movement": (lambda: F.pad(torch.cat([MAPS, MAPS]).double()[[1, 0]], (1, 1)).flip(0), 0),
    "embedding": (lambda: nn.Embedding(9, 4)(torch.arange(3)), 0),
}


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize("name", CASES)
def test_an_operation_costs_its_formula(name, mode):
    compute, expected = CASES[name]
    with mode():
        assert count_flops(compute) == expected


def lstm_step(inputs, units, projected=0):
    return 2 * 4 * units * (inputs + (projected or units)) + 9 * units + 2 * units * projected


@given(st.integers(1, 3), st.booleans(), st.booleans(), st.booleans(), st.sampled_from([0, 2]))
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_an_lstm_costs_its_gates(layers, both_ways, bias, training, projected):
    lstm = nn.LSTM(3, 5, layers, bias, True, 0, both_ways, projected).train(training)
    ways = 1 + both_ways
    later = (layers - 1) * lstm_step(ways * (projected or 5), 5, projected)
    assert flops(lstm, ones(2, 7, 3)) == 14 * ways * (lstm_step(3, 5, projected) + later)


@pytest.mark.parametrize(
    ("layer", "cell", "step"),
    [
        (nn.LSTM, nn.LSTMCell, lstm_step(3, 5)),
        (nn.GRU, nn.GRUCell, 2 * 3 * 5 * (3 + 5) + 7 * 5),
        (nn.RNN, nn.RNNCell, 2 * 5 * (3 + 5) + 5),
    ],
)
def test_every_form_of_a_recurrent_layer_costs_the_same_a_step(layer, cell, step):
    packed = nn.utils.rnn.pack_sequence([ones(7, 3), ones(4, 3)])
    assert flops(cell(3, 5), ones(2, 3)) == 2 * step
    assert flops(layer(3, 5), ones(7, 2, 3)) == 14 * step
    assert flops(layer(3, 5), packed) == 11 * step


def attention(heads, queries, keys, width):
    """Two products, the scaling of queries and keys, and the softmax."""
    return heads * (4 * queries * keys * width + (queries + keys) * width + 5 * queries * keys)


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"attn_mask": ones(5, 7)}])
def test_attention_costs_the_same_in_either_kernel(options):
    query, key = ones(1, 2, 5, 4), ones(1, 2, 7, 4)
    fused = flops(F.scaled_dot_product_attention, query, key, key, **options)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        assert flops(F.scaled_dot_product_attention, query, key, key, **options) == fused
    mask = 5 * 7 if "is_causal" in options else 0
    assert fused == attention(2, 5, 7, 4) + mask


@pytest.mark.parametrize("training", [False, True])
def test_transformers_are_charged_on_their_fast_paths_too(training):
    tokens = ones(1, 5, 8)
    attend = 4 * 2 * 5 * 8 * 8 + attention(2, 5, 5, 4)
    block = attend + 2 * 2 * 5 * 8 * 16 + 2 * 7 * 5 * 8
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True).train(training)
    assert flops(layer.self_attn, tokens, tokens, tokens, need_weights=False) == attend
    assert flops(layer, tokens) == block
    assert flops(nn.TransformerEncoder(layer, 3).train(training), tokens) == 3 * block


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_a_scripted_transformer_costs_as_much_as_its_unfused_twin(activation):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, activation, batch_first=True).eval()
    tokens = ones(2, 5, 8)
    scripted = torch.jit.script(layer)
    assert flops(scripted, tokens) == flops(layer, tokens)
    unfused = flops(layer.self_attn, tokens, tokens, tokens, need_weights=False)
    assert flops(scripted.self_attn, tokens, tokens, tokens) == unfused


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_operators_that_take_functions_are_charged():
    query, key = ones(1, 2, 5, 4), ones(1, 2, 7, 4)
    # A few FLOPs go to building its block mask.
    assert 0 <= flops(flex_attention, query, key, key) - attention(2, 5, 7, 4) < 10
    assert flops(torch.cond, torch.tensor(True), lambda x: x @ x, torch.sin, (SQUARE,)) == 2 * 216


def test_padded_tokens_cost_the_same_in_either_mode():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    model, padding = nn.TransformerEncoder(layer, 2), torch.arange(5) >= torch.tensor([[5], [3]])
    counts = [flops(model.train(on), ones(2, 5, 8), None, padding) for on in (False, True)]
    # In eval mode, PyTorch negates the mask once more to check it.
    assert counts[0] - padding.numel() == counts[1] >= flops(model, ones(2, 5, 8))


def test_training_adds_only_dropout_and_leaves_no_trace():
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.BatchNorm1d(4), nn.ReLU())
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert flops(model, ones(2, 3)) == 2 * 24 + 2 * 8
    assert flops(model.eval(), ones(2, 3)) == 2 * 24
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_custom_operator_is_charged_and_named_once(caplog):
    @torch.library.custom_op("test_flops::head", mutates_args=())
    def head(values: torch.Tensor) -> torch.Tensor:
        return values[:2] * 2

    assert flops(head, ones(5)) == flops(head, ones(5)) == 5 + 2
    register_flop_formula(torch.ops.test_flops.head)(lambda shape, out_shape: 100 * shape[0])
    assert flops(head, ones(5)) == 500
    assert caplog.text.count("test_flops::head") == 1
