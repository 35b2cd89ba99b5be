"""The fast path for a frozen encoder: batch norm folded, channels last, bf16 where it pays."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.fx.proxy import TraceError

from sefl_lightning.core.errors import InputError
from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.core.structure import map_tensors
from sefl_lightning.data.warping import to_device
from sefl_lightning.models.encoder import USUAL_IMAGE_SIZE, Encoder
from sefl_lightning.models.weights import copy_of
from sefl_lightning.training.devices import images_a_batch, inference_precision
from sefl_lightning.training.int8 import Int8Layers
from sefl_lightning.training.layout import bears_channels_last, to_channels_last

# Of the layers' input.
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "int8": torch.float32}


class FrozenEncoder:
    def __init__(self, encoder: Encoder, device: torch.device, precision: str = "auto") -> None:
        self.encoder, self.device = encoder, device
        self.precision = inference_precision(precision, device)
        size = encoder.pixels.image_size if encoder.pixels else USUAL_IMAGE_SIZE
        self.batch_size = images_a_batch(size, device)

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
        layers: nn.Module = copy_of(self.encoder.layers).eval()
        # Folding needs a traced graph. A model that branches on its input has none, and runs as is.
        with suppress(TraceError, TypeError, RuntimeError, InputError):
            layers = fuse(layers)
        layers = layers.to(self.device, DTYPES[self.precision])
        return to_channels_last(layers) if self._channels_last else layers

    @cached_property
    def _channels_last(self) -> bool:
        example = self.encoder.one_input()
        if isinstance(example, Tensor) and example.dim() == 4:
            example = example.contiguous(memory_format=torch.channels_last)
        return bears_channels_last(self.encoder.layers, lambda own: own.cpu()(example))

    def __call__(self, pixels: np.ndarray | Tensor) -> np.ndarray:
        return self.outputs(pixels).contiguous().cpu().numpy()

    def outputs(self, pixels: np.ndarray | Tensor) -> Tensor:
        """float32 outputs for at most `batch_size` uint8 images."""
        # Kernels are picked by shape. One shape keeps an image's features the same in any batch.
        if isinstance(pixels, np.ndarray):
            pixels = to_device(pixels.copy(), self.device)
        padded = pixels.new_zeros(self.batch_size, *pixels.shape[1:])
        padded[: len(pixels)] = pixels
        inputs = self.encoder.preprocessing(padded)
        return self.encode(inputs if self._channels_last else inputs.contiguous())[: len(pixels)]

    def encode(self, inputs: Any) -> Tensor:
        """float32 outputs for a batch as the layers read it."""
        layers, dtype = self._layers, DTYPES[self.precision]
        inputs = map_tensors(lambda own: own.to(dtype) if own.is_floating_point() else own, inputs)
        with torch.no_grad():
            return layers(inputs).float()
