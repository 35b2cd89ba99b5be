"""The rival to sending features: send the images themselves, compressed."""

from typing import Annotated, Any

import numpy as np
from torch import Tensor

from sefl_lightning.coding import mosaic
from sefl_lightning.core.checks import one_of
from sefl_lightning.federation.messages import Message, Visit
from sefl_lightning.federation.method import Task
from sefl_lightning.methods.budgeted.method import Budgeted


class Central(Budgeted):
    """The server runs the frozen encoder on what it decodes. All else is as in sefl_adaptive."""

    kind = "images"
    coarseness_range = (1.0, 100.0)

    def __init__(
        self, task: Task, image_format: Annotated[str, one_of("webp", "jpeg")], **plan: Any
    ) -> None:
        super().__init__(task, **plan)
        self.image_format, self._size = image_format, task.encoder.preprocessing.image_size
        self.most_samples = min(self.most_samples, mosaic.most_images(self._size))

    def pack(self, rows: np.ndarray, coarseness: float) -> bytes:
        return self.pack_pictures(self.onboard.pixels(rows), coarseness)

    def pack_pictures(self, pixels: np.ndarray, coarseness: float) -> bytes:
        return mosaic.pack_images(pixels, self.image_format, round(100 - coarseness))

    def unpack(self, payload: bytes, count: int) -> Tensor:
        channels = self.task.images.corpus.images.channels
        return self.onboard.project(mosaic.unpack_images(payload, count, self._size, channels))

    def charge_for_packing(self, visit: Visit, rows: np.ndarray) -> None:
        """The encoder runs on the server."""

    def aggregate(self, messages: list[Message]) -> None:
        self.server_flops += sum(message.samples for message in messages) * self.onboard.flops
        super().aggregate(messages)
