"""A step of plain SGD on a linear layer, without ever storing the gradient."""

import numpy as np

from sefl_lightning.training.kernels.lanes import kernel
from sefl_lightning.training.kernels.product import multiply


@kernel
def descend(
    weight: int, vectors: int, slopes: int, sizes: tuple[int, ...], rate: float, decay: float
) -> None:
    copies, batch, inputs, outputs = sizes
    rows, terms = np.arange(outputs), np.arange(batch) * outputs
    for copy in range(copies):
        own = weight + copy * outputs * inputs, inputs
        left, right = slopes + copy * batch * outputs, (vectors + copy * batch * inputs, inputs)
        multiply(left, rows, terms, right, inputs, own, own, -rate, 1 - rate * decay)
