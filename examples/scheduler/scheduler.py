"""Picks the vehicles with the highest loss among those that will stay in range."""

import math

import numpy as np

from sefl_lightning.federation.schedule import Schedule


class LossAndDwell:
    def __init__(self, fraction, min_dwell):
        self.fraction, self.min_dwell = fraction, min_dwell
        self.turns = 0  # Attributes are saved in checkpoints.

    def __call__(self, candidates, rng):
        staying = np.flatnonzero(candidates.dwell_seconds >= self.min_dwell)
        # The loss is infinite until a vehicle has trained, so newcomers go first.
        need = candidates.only(staying).loss / (1 + self.turns)
        count = math.ceil(self.fraction * len(staying))
        chosen = staying[np.argsort(-need[staying], kind="stable")[:count]]
        self.turns = self.turns + np.isin(np.arange(len(need)), chosen)

        rate = candidates.only(chosen).uplink_rate[chosen]
        return Schedule(
            chosen,
            epochs=np.where(candidates.dwell_seconds[chosen] > 2 * self.min_dwell, 2, 1),
            power_dbm=np.where(rate > 10e6, 17, 23),  # A link of 10 MB a second can spare power.
            band_share=1 / rate,  # Slow links get more of the band.
        )
