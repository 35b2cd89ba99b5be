"""fp32 that is fp32, and bf16 that follows the weights as they change."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from lightning.pytorch.plugins import MixedPrecision, Precision


class Bfloat16(MixedPrecision):
    """A round is one Lightning step with many updates, so autocast must not cache the weights."""

    def __init__(self, device: torch.device) -> None:
        super().__init__("bf16-mixed", device.type)

    @contextmanager
    def forward_context(self) -> Iterator[None]:
        with torch.autocast(self.device, torch.bfloat16, cache_enabled=False):
            yield

    def train_step_context(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Mixed precision is for forward passes alone. The local trainer turns it on for those."""
        return nullcontext()


def precision_plugin(name: str, device: torch.device) -> Precision:
    return Bfloat16(device) if name == "bf16-mixed" else Precision()


def turn_tf32_off() -> None:
    """By default, cuDNN rounds fp32 to ten bits."""
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
