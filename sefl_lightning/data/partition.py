"""Partitioners. Each gives, for every label passed in, the vehicle that holds that sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np

from sefl_lightning.core.checks import NotNegative, Positive, whole
from sefl_lightning.core.errors import require
from sefl_lightning.core.limits import MAX_VEHICLES


class Partitioner(Protocol):
    def __call__(
        self, labels: np.ndarray, vehicles: int, rng: np.random.Generator
    ) -> np.ndarray: ...


class Exclusive:
    """Each class goes to one vehicle, and vehicles' class counts differ by at most one."""

    def __call__(self, labels: np.ndarray, vehicles: int, rng: np.random.Generator) -> np.ndarray:
        classes, position = np.unique(labels, return_inverse=True)
        require(
            vehicles <= len(classes),
            f"partition=exclusive gives each class to one vehicle, but there are {vehicles} "
            f"vehicles and {len(classes)} classes. Use fewer vehicles, or partition=dirichlet.",
        )
        return rng.permutation(np.arange(len(classes)) % vehicles)[position]


@dataclass
class Dirichlet:
    """Each class is shared out by one draw from Dir(alpha). A vehicle may end up empty."""

    alpha: Positive

    def __call__(self, labels: np.ndarray, vehicles: int, rng: np.random.Generator) -> np.ndarray:
        owners = np.empty(len(labels), np.int64)
        for label in np.unique(labels):
            rows = rng.permutation(np.flatnonzero(labels == label))
            bounds = np.cumsum(rng.dirichlet(np.full(vehicles, self.alpha)))[:-1]
            owners[rows] = np.searchsorted(bounds, (np.arange(len(rows)) + 0.5) / len(rows))
        return owners


@dataclass
class Shards:
    """Samples sorted by label, cut into equal shards, and dealt to vehicles picked at random."""

    shards: Annotated[int, whole(1, 100 * MAX_VEHICLES)] | None = None
    shards_per_vehicle: Annotated[int, whole(1, 100)] = 1

    def __call__(self, labels: np.ndarray, vehicles: int, rng: np.random.Generator) -> np.ndarray:
        room = vehicles * self.shards_per_vehicle
        shards = self.shards or room
        require(
            shards <= room,
            f"{vehicles} vehicles cannot hold {shards} shards at {self.shards_per_vehicle} each. "
            "Lower partition.shards or raise partition.shards_per_vehicle.",
        )
        by_label = np.lexsort((rng.random(len(labels)), labels))
        holders = rng.permutation(vehicles)[rng.permutation(shards) // self.shards_per_vehicle]
        owners = np.empty(len(labels), np.int64)
        owners[by_label] = holders[np.arange(len(labels)) * shards // len(labels)]
        return owners


class IID:
    def __call__(self, labels: np.ndarray, vehicles: int, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(len(labels)) % vehicles


@dataclass
class Spatial:
    """Each class has a home on the map, and its samples go to the vehicles that drive near it."""

    routes: Callable[[float], np.ndarray]
    """Positions (vehicles, moments, 2) over the given seconds, NaN while off the map."""
    spread: Positive
    horizon: NotNegative

    def __call__(self, labels: np.ndarray, vehicles: int, rng: np.random.Generator) -> np.ndarray:
        routes = self.routes(self.horizon)
        places = routes[~np.isnan(routes[..., 0])]
        require(len(places), "No vehicle is on the map within partition.horizon. Raise it.")
        owners = np.empty(len(labels), np.int64)
        for label in np.unique(labels):
            squared = ((routes - rng.choice(places)) ** 2).sum(axis=2)
            exposure = np.nansum(np.exp(-squared / (2 * self.spread**2)), axis=1)
            rows = labels == label
            owners[rows] = rng.choice(vehicles, rows.sum(), p=exposure / exposure.sum())
        return owners


@dataclass
class Natural:
    """Each sample stays with the vehicle that saw it."""

    seen_by: np.ndarray

    def __call__(self, labels: np.ndarray, vehicles: int, rng: np.random.Generator) -> np.ndarray:
        return self.seen_by
