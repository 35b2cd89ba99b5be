"""The fast path for a frozen encoder: batch norm folded, channels last, bf16 where it pays."""

import copy
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.fx.proxy import TraceError

from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.models.encoder import Encoder
from sefl_lightning.training.devices import images_a_batch, inference_precision
from sefl_lightning.training.int8 import Int8Layers

# Of the layers' input.
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.float32}


class FrozenEncoder:
    def __init__(self, encoder: Encoder, device: torch.device, precision: str = "auto") -> None:
        self.encoder, self.device = encoder, device
        self.precision = inference_precision(precision, device)
        self.batch_size = images_a_batch(encoder.preprocessing.image_size, device)

    @property
    def digest(self) -> str:
        """Kernels round differently, so their device and release belong to the features' name."""
        kernels = torch.backends.cpu.get_cpu_capability()
        if self.device.type == "cuda":
            kernels = torch.cuda.get_device_name(self.device)
        if self.precision == "int8":
            kernels += str(self._layers.digest)
        return fingerprint(
            self.encoder.digest, self.precision, self.device.type, kernels, torch.__version__
        )

    @cached_property
    def _layers(self) -> nn.Module:
        if self.precision == "int8":
            return Int8Layers(self.encoder, self.device)
        layers: nn.Module = copy.deepcopy(self.encoder.layers).eval()
        # Folding needs a traced graph. A model that branches on its input has none, and runs as is.
        with suppress(TraceError, TypeError, RuntimeError):
            layers = fuse(layers)
        return layers.to(self.device, DTYPES[self.precision]).to(memory_format=torch.channels_last)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.outputs(pixels).contiguous().cpu().numpy()

    def outputs(self, pixels: np.ndarray) -> Tensor:
        """float32 outputs for at most `batch_size` uint8 images."""
        # Kernels are picked by shape. One shape keeps an image's features the same in any batch.
        padded = np.zeros((self.batch_size, *pixels.shape[1:]), np.uint8)
        padded[: len(pixels)] = pixels
        layers = self._layers
        with torch.no_grad():
            inputs = self.encoder.preprocessing(torch.from_numpy(padded).to(self.device))
            return layers(inputs.to(DTYPES[self.precision]))[: len(pixels)].float()
