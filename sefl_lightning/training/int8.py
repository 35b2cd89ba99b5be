"""A frozen encoder in int8, calibrated on dead-leaves pictures and never on the run's data."""

import copy
from typing import cast

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.optimization import fuse

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.data.leaves import dead_leaves
from sefl_lightning.models.encoder import Encoder
from sefl_lightning.training.int8_graph import Rewriter
from sefl_lightning.training.int8_kernels import Grid

CALIBRATION_PICTURES, CHECK_PICTURES = 16, 8
# Of the features' spread between pictures. ResNets stay well below it.
LARGEST_ERROR = 0.6


class Int8Layers(nn.Module):
    def __init__(self, encoder: Encoder, device: torch.device) -> None:
        super().__init__()
        # Without these instructions, sums of products would overflow in silence.
        require(
            device.type == "cpu" and torch.cpu._is_vnni_supported(),
            "int8 needs a processor with AVX-512 VNNI. Use inference_precision=auto.",
        )
        size = encoder.preprocessing.image_size
        leaves = dead_leaves(CALIBRATION_PICTURES + CHECK_PICTURES, size)
        pixels = torch.from_numpy(leaves[..., : len(encoder.preprocessing.mean)])
        calibration, check = encoder.preprocessing(pixels).split(CALIBRATION_PICTURES)
        plain = copy.deepcopy(encoder.layers).cpu().eval()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            expected = plain(check)
            self._layers, self._grids = _quantised(_relu_before_pool(plain), calibration)
            error = (self(check) - expected).norm() / (expected - expected.mean(dim=0)).norm()
        require(
            error <= LARGEST_ERROR,
            "This encoder's features do not survive int8. Use inference_precision=auto.",
        )

    @property
    def digest(self) -> str:
        """Of the scales, which depend on how the calibration rounded."""
        return fingerprint(repr(self._grids))

    def forward(self, inputs: Tensor) -> Tensor:
        return self._layers(inputs)


def _relu_before_pool(model: nn.Module) -> nn.Module:
    """The same function, in which no levels are spent on values that the ReLU would zero."""
    for layers in [own for own in model.modules() if type(own) is nn.Sequential]:
        for i in range(len(layers) - 1):
            if (type(layers[i]), type(layers[i + 1])) == (nn.MaxPool2d, nn.ReLU):
                layers[i], layers[i + 1] = layers[i + 1], layers[i]
    return model


def _quantised(layers: nn.Module, calibration: Tensor) -> tuple[nn.Module, list[Grid]]:
    try:
        rewriter = Rewriter(cast(fx.GraphModule, fuse(layers)), calibration)
        return rewriter.rewritten(), rewriter.grids
    except Exception as error:  # Tracing passes on whatever a model raises.
        raise InputError(
            f"This encoder cannot be turned to int8 ({type(error).__name__}). "
            "Use inference_precision=auto."
        ) from None
