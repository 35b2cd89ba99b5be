"""A linear decoder from what the server holds back to pixels, fitted on images of its own."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

RIDGES = np.geomspace(1e-4, 1e2, 13)


@dataclass(frozen=True)
class Leak:
    correlation: float
    """The mean, over images, between the rebuilt pixels and the true ones."""
    identified: float
    """The share of rebuilt images that are nearer their own original than any other."""


def even(pixels: np.ndarray) -> Tensor:
    """Flat, at mean 0 and length 1. Exposure says little, but would swamp a score."""
    flat = torch.from_numpy(pixels).flatten(1).float()
    return nn.functional.normalize(flat - flat.mean(dim=1, keepdim=True), dim=1)


def class_means(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    sums = values.new_zeros(classes, values.shape[1]).index_add_(0, labels, values)
    return sums / labels.bincount(minlength=classes).clamp(min=1)[:, None]


def ridge_regression(known: Tensor, targets: Tensor, queries: Tensor) -> Tensor:
    """In the dual, with the penalty that has the least leave-one-out error."""
    values, vectors = torch.linalg.eigh((known @ known.T).double())
    values, vectors = values.clamp(min=0).float(), vectors.float()
    turned, unit = vectors.T @ targets, values.mean().clamp(min=1e-12)

    def coefficients(ridge: float, columns: slice = slice(None)) -> Tensor:
        return vectors @ (turned[:, columns] / (values + ridge * unit)[:, None])

    def left_out_error(ridge: float) -> float:
        leverage = vectors.square() @ (1 / (values + ridge * unit))
        # Every seventh pixel is enough to choose by.
        return float((coefficients(ridge, slice(None, None, 7)) / leverage[:, None]).square().sum())

    return queries @ known.T @ coefficients(min(RIDGES.tolist(), key=left_out_error))


def rebuild(
    known: Tensor, known_images: Tensor, known_labels: Tensor, seen: Tensor, seen_labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The images behind `seen`: as guessed from their labels alone, and with the features too."""
    classes = int(max(known_labels.max(), seen_labels.max())) + 1
    typical_image = class_means(known_images, known_labels, classes)
    typical = class_means(known, known_labels, classes)
    detail = ridge_regression(
        known - typical[known_labels],
        known_images - typical_image[known_labels],
        seen - typical[seen_labels],
    )
    return typical_image[seen_labels], typical_image[seen_labels] + detail


def measure(rebuilt: Tensor, originals: Tensor) -> Leak:
    likeness = nn.functional.normalize(rebuilt, dim=1) @ originals.T
    own = likeness.argmax(dim=1) == torch.arange(len(rebuilt))
    return Leak(float(likeness.diagonal().mean()), float(own.float().mean()))
