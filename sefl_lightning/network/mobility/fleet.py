"""Which of a trace's vehicles take part in a run."""

import logging
from dataclasses import dataclass

import numpy as np

from sefl_lightning.core.randomness import keyed_rng

log = logging.getLogger(__name__)
FLEETS = {
    "first": "the first {:,} to appear",
    "random": "{:,} of them, drawn by the seed",
    "longest": "the {:,} that stay longest",
}


@dataclass(frozen=True)
class Fleet:
    size: int
    rule: str
    seed: int

    def choose(self, stays: np.ndarray) -> np.ndarray:
        """From the seconds that each vehicle stays, in order of appearance. Keeps that order."""
        ranking = np.arange(len(stays))
        if self.rule == "random":
            ranking = keyed_rng(self.seed, "fleet").permutation(ranking)
        elif self.rule == "longest":
            ranking = np.argsort(-stays, kind="stable")
        if len(stays) > self.size:
            log.info(
                f"The trace has {len(stays):,} vehicles; the fleet is "
                f"{FLEETS[self.rule].format(self.size)} (mobility.fleet={self.rule})"
            )
        return np.sort(ranking[: self.size])
