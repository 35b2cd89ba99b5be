"""The simulated computers and batteries, and the energy that they use."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sefl_lightning.core.checks import FRACTION, POSITIVE, NotNegative, Positive, range_of
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.core.state import Stateful

Range = tuple[float, float]


@dataclass
class Hardware(Stateful):
    """Each vehicle's speed, memory and charge are drawn uniformly from their ranges."""

    saved = ("vehicle_joules", "infrastructure_joules")

    vehicles: int
    seed: int
    vehicle_tflops: Annotated[Range, range_of(POSITIVE)]
    rsu_tflops: Positive
    server_tflops: Positive
    memory_gib: Annotated[Range, range_of(POSITIVE)] | None
    battery_joules: Positive | None
    charge: Annotated[Range, range_of(FRACTION)]
    capacitance: NotNegative
    flops_a_cycle: Positive

    def __post_init__(self) -> None:
        speed, memory, charge = keyed_rng(self.seed, "hardware").random((self.vehicles, 3)).T
        self.flops_rate = np.interp(speed, (0, 1), self.vehicle_tflops) * 1e12
        self.memory_bytes = np.full(self.vehicles, np.inf)
        if self.memory_gib is not None:
            self.memory_bytes = np.interp(memory, (0, 1), self.memory_gib) * 2**30
        self._first_joules = np.full(self.vehicles, np.inf)
        if self.battery_joules is not None:
            self._first_joules = np.interp(charge, (0, 1), self.charge) * self.battery_joules
        self.vehicle_joules = np.zeros(self.vehicles)
        self.infrastructure_joules = 0.0

    @property
    def charge_left(self) -> np.ndarray:
        """The fraction of each battery that is left."""
        if self.battery_joules is None:
            return np.ones(self.vehicles)
        # Subtracting in joules leaves a flat battery at exactly 0.
        return (self._first_joules - self.vehicle_joules) / self.battery_joules

    def drain(
        self, vehicles: np.ndarray, flops: np.ndarray, radio_joules: np.ndarray
    ) -> np.ndarray:
        """Charge vehicles for their work, and say which of them ran flat before it was done."""
        used = self.vehicle_joules[vehicles] + radio_joules
        used += self._compute_joules(flops, self.flops_rate[vehicles])
        capacity = self._first_joules[vehicles]
        self.vehicle_joules[vehicles] = np.minimum(used, capacity)
        return used > capacity

    def compute_on_infrastructure(self, flops: float, at_rsu: bool) -> float:
        """The seconds that it takes. A FLOP there costs the energy of one on the mean vehicle."""
        joules = self._compute_joules(
            np.array(flops), np.array(np.mean(self.vehicle_tflops) * 1e12)
        )
        self.infrastructure_joules += float(joules)
        return flops / ((self.rsu_tflops if at_rsu else self.server_tflops) * 1e12)

    def _compute_joules(self, flops: np.ndarray, flops_rate: np.ndarray) -> np.ndarray:
        cycles, frequency = flops / self.flops_a_cycle, flops_rate / self.flops_a_cycle
        return self.capacitance * cycles * frequency**2
