"""The `codec` group: how a model's tensors are packed."""

import io
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch

from sefl_lightning.coding import entropy
from sefl_lightning.core.checks import AboveZero, whole
from sefl_lightning.models.weights import Weights, is_finite, size_in_bytes


def uncoded() -> None:
    """Tensors travel as they are."""


class Codec(ABC):
    """Subclasses pack matrices. Vectors are small, and a rounded variance could go negative."""

    @abstractmethod
    def pack(self, values: np.ndarray, rng: np.random.Generator) -> bytes:
        """`values` are one matrix, flattened."""

    @abstractmethod
    def unpack(self, payload: bytes, count: int) -> np.ndarray: ...

    def encode(self, weights: Weights, rng: np.random.Generator) -> bytes:
        """A whole model as one payload, with its vectors in fp16."""
        parts = []
        for tensor in weights.values():
            values = tensor.detach().float().cpu().numpy().ravel()
            if tensor.dim() < 2:
                parts.append(values.astype(np.float16).tobytes())
            else:
                packed = self.pack(values, rng)
                parts += [len(packed).to_bytes(4, "little"), packed]
        return b"".join(parts)

    def decode(self, payload: bytes, like: Weights) -> Weights:
        """Only the names, shapes and devices of `like` are used. Both sides know those."""
        stream, weights = io.BytesIO(payload), {}
        for name, tensor in like.items():
            if tensor.dim() < 2:
                values: np.ndarray = np.frombuffer(stream.read(2 * tensor.numel()), np.float16)
            else:
                size = int.from_bytes(stream.read(4), "little")
                values = self.unpack(stream.read(size), tensor.numel())
            weights[name] = torch.empty_like(tensor).copy_(torch.tensor(values).view(tensor.shape))
        return weights

    def carry(
        self, weights: Weights, base: Weights, rng: np.random.Generator
    ) -> tuple[Weights, int]:
        """What arrives, and its size. A matrix that both sides hold in `base` goes as a change."""
        floats = {
            name: tensor
            for name, tensor in weights.items()
            if tensor.is_floating_point()
            and tensor.dim() > 1
            and tensor.numel()
            and is_finite({name: tensor, "base": base.get(name, tensor)})
        }
        others = {name: tensor for name, tensor in weights.items() if name not in floats}
        shared = {
            name: base[name]
            for name, tensor in floats.items()
            if name in base and base[name].shape == tensor.shape
        }
        payload = self.encode(floats | {name: floats[name] - shared[name] for name in shared}, rng)
        arrived = self.decode(payload, floats)
        for name, tensor in shared.items():
            arrived[name] += tensor
        return weights | arrived, len(payload) + size_in_bytes(others)


class Half(Codec):
    def pack(self, values: np.ndarray, rng: np.random.Generator) -> bytes:
        return values.astype(np.float16).tobytes()

    def unpack(self, payload: bytes, count: int) -> np.ndarray:
        return np.frombuffer(payload, np.float16)


class Uniform(Codec):
    """Multiples of a step, entropy coded."""

    @abstractmethod
    def step(self, values: np.ndarray) -> float: ...

    @abstractmethod
    def round(self, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    def pack(self, values: np.ndarray, rng: np.random.Generator) -> bytes:
        step = np.float32(self.step(values)) or np.float32(1)
        symbols = self.round(values / step, rng).clip(-entropy.MAX_MAGNITUDE, entropy.MAX_MAGNITUDE)
        return step.tobytes() + entropy.pack([symbols.astype(np.int32)])

    def unpack(self, payload: bytes, count: int) -> np.ndarray:
        (symbols,) = entropy.unpack(payload[4:], [count])
        return symbols.astype(np.float32) * np.frombuffer(payload[:4], np.float32)


@dataclass
class Quantised(Uniform):
    """2^bits - 1 levels up to the largest magnitude, rounded at random so as to be unbiased."""

    bits: Annotated[int, whole(2, 16)]

    def step(self, values: np.ndarray) -> float:
        return np.abs(values).max() / (2 ** (self.bits - 1) - 1)

    def round(self, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.floor(steps + rng.random(len(steps)))


@dataclass
class Rounded(Uniform):
    """For a model that is sent once: to the nearest step, which is `coarseness` times the RMS."""

    coarseness: float

    def step(self, values: np.ndarray) -> float:
        return self.coarseness * np.sqrt(np.square(values).mean())

    def round(self, steps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.rint(steps)


@dataclass
class TopK(Codec):
    """The largest `fraction` of each matrix as fp16, with entropy-coded signs and positions."""

    fraction: AboveZero

    def pack(self, values: np.ndarray, rng: np.random.Generator) -> bytes:
        count = self._kept(len(values))
        largest = np.sort(np.argpartition(-np.abs(values), count - 1)[:count])
        signs = np.zeros(len(values), np.int32)
        signs[largest] = np.where(values[largest] < 0, -1, 1)
        return np.abs(values[largest]).astype(np.float16).tobytes() + entropy.pack([signs])

    def unpack(self, payload: bytes, count: int) -> np.ndarray:
        end = 2 * self._kept(count)
        values = entropy.unpack(payload[end:], [count])[0].astype(np.float32)
        values[values != 0] *= np.frombuffer(payload[:end], np.float16)
        return values

    def _kept(self, count: int) -> int:
        return max(1, round(self.fraction * count))
