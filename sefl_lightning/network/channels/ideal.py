"""No delay, no loss, no limit."""

import numpy as np

from sefl_lightning.network.channels.channel import Channel, Links
from sefl_lightning.network.scene import Scene


class Ideal(Channel):
    def __init__(self, vehicles: int, seed: int) -> None:
        super().__init__(vehicles=vehicles, seed=seed)

    def links(self, scene: Scene, cohort: np.ndarray) -> Links:
        return Links(self.peak_rate(cohort), self.peak_rate(cohort), np.zeros(len(cohort)))
