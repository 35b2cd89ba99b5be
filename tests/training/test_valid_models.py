"""Models as people write them train to what a plain PyTorch loop gives."""

import sys
from contextlib import contextmanager

import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision

from sefl_lightning.data.drawn import DrawnSigns
from sefl_lightning.models.encoder import ImageSettings

MODELS = """
    class Twice(nn.Sequential):
        def __init__(self):
            shared, head = nn.Linear(16, 16), nn.Linear(16, 12)
            super().__init__(nn.Flatten(), nn.Linear(192, 16), shared, nn.Tanh(), shared, head)

    def tied():
        model = nn.Sequential(nn.Flatten(), *(nn.Linear(n, 12) for n in (192, 12, 12)))
        model[3].weight = model[2].weight
        return model

    def volume():
        layers = nn.Unflatten(1, (1, 3)), nn.Conv3d(1, 2, 3)
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(72, 12))

    def along_rows():
        return nn.Sequential(nn.Linear(8, 4), nn.Flatten(), nn.Linear(96, 12))

    def weight_normed():
        return nn.Sequential(nn.Flatten(), nn.utils.weight_norm(nn.Linear(192, 12)))

    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = nn.Conv2d(3, 4, 3), nn.LazyLinear(12)
            self.scale = nn.Parameter(torch.tensor(1.0))

        def forward(self, images):
            return self.scale * self.head(self.conv(images).view(len(images), -1))

    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(24, 2, batch_first=True)
            self.head = nn.Linear(24, 12)
            self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(8))

        def forward(self, images):
            rows = images.transpose(1, 2).flatten(2)
            return self.head(self.attention(rows, rows, rows, attn_mask=self.mask)[0][:, -1])
"""
NAMES = ["Twice", "tied", "volume", "along_rows", "weight_normed", "Viewing", "Masked"]
SMALL = ("method=fedavg", "encoder.image_size=8", "channel=ideal", "partition=iid")


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("name", NAMES)
def test_two_full_batch_rounds_are_two_plain_steps(own, train, tmp_path, name):
    full = ("batch_size=999", "optimizer.momentum=0", "optimizer.weight_decay=0", "rounds=2")
    settings = (*own(MODELS, model=f"mine.{name}"), *SMALL, *full)
    start, run = train(*settings, "optimizer.lr=1e-30"), train(*settings, "optimizer.lr=0.1")

    model, data = getattr(sys.modules["mine"], name)(), DrawnSigns(tmp_path)
    model.load_state_dict({key.removeprefix("encoder."): own for key, own in start.weights.items()})
    images, rows = data.corpus.images, data.split.train
    preprocessing = ImageSettings(image_size=8).preprocessing(images.shapes)
    inputs = preprocessing(torch.from_numpy(images.batch(rows, 8))).contiguous()
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(2):
        optimizer.zero_grad()
        losses.append(
            torch.nn.functional.cross_entropy(model(inputs), torch.tensor(data.targets[rows]))
        )
        losses[-1].backward()
        optimizer.step()
    torch.testing.assert_close(run.weights, model.state_dict(prefix="encoder."))
    assert run.column("train_loss") == pytest.approx([own.item() for own in losses])
    values = sum(own.numel() for own in (*model.parameters(), *model.buffers()))
    assert {int(row["bytes"]) for row in run.messages(sender="vehicle")} == {4 * values}


@pytest.mark.parametrize("method", ["fedavg", "fedadam", "scaffold"])
def test_an_infinite_buffer_passes_a_codec_whole(own, train, method):
    run = train(*own(MODELS, model="mine.Masked"), *SMALL, f"method={method}", "codec=quantised")
    assert run.result["messages"]["diverged"] == 0 and run.result["trained"]
    assert torch.equal(run.weights["encoder.mask"], torch.full((8, 8), -torch.inf).triu(1))


def test_bf16_learns_even_if_lightning_caches_autocasts_weights(train, monkeypatch):
    @contextmanager
    def caching(self):
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=True):
            yield

    settings = (*SMALL, "encoder=mlp", "local_epochs=5", "rounds=2")
    exact = train(*settings).column("train_loss")
    monkeypatch.setattr(MixedPrecision, "forward_context", caching)
    coarse = train(*settings, "trainer.precision=bf16-mixed").column("train_loss")
    assert coarse != exact and coarse == pytest.approx(exact, rel=0.02)


def test_fp32_turns_tf32_off(train, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    torch.set_float32_matmul_precision("high")
    train("trainer.precision=32-true", "rounds=1")
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("name", ["Adam", "Adafactor", "LBFGS"])
def test_any_torch_optimiser_learns_and_pays_for_its_passes(train, name):
    settings = (*SMALL, "encoder=mlp", "rounds=2", "local_steps=3", "batch_size=96")
    run = train(*settings, f"optimizer._target_=torch.optim.{name}", "optimizer.lr=0.01")
    assert run.column("train_loss")[1] < run.column("train_loss")[0]
    passes = run.result["vehicle_joules"] / train(*settings).result["vehicle_joules"]
    assert passes == pytest.approx(20 if name == "LBFGS" else 1)


def test_a_frozen_backbone_keeps_its_statistics_and_sparse_gradients_train(own, train):
    source = """
        class Frozen(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm = nn.BatchNorm2d(3).requires_grad_(False).eval()
                self.words = nn.EmbeddingBag(2, 12, sparse=True)

            def forward(self, images):
                return self.words((self.norm(images) > 0).flatten(1).long())
    """
    run = train(*own(source, model="mine.Frozen"), *SMALL, "rounds=2")
    assert run.result["trained"] and run.weights[
        "encoder.norm.running_var"
    ].tolist() == pytest.approx([1] * 3)
