"""How long a round lasts on the simulated clock."""

import math

from sefl_lightning.core.errors import require
from sefl_lightning.network.mobility.motion import Mobility

# A power of the golden ratio, so that no few rounds bring a vehicle back to the same place.
SHARE_OF_A_CROSSING = 0.146


def fitting_round_seconds(mobility: Mobility, rounds: int) -> float:
    """Long enough for the fleet to drive through its scenario, or 0 if it does not drive."""
    if math.isfinite(mobility.last_second):
        # One more, in which the last model is delivered.
        return mobility.last_second / (rounds + 1)
    return float(f"{SHARE_OF_A_CROSSING * getattr(mobility, 'crossing_seconds', 0):.2g}")


def require_within_trace(
    mobility: Mobility, round_seconds: float, rounds: int, stop_seconds: float | None
) -> None:
    if round_seconds and stop_seconds:
        rounds = min(rounds, math.ceil(stop_seconds / round_seconds))
    require(
        rounds * round_seconds <= mobility.last_second,
        f"{rounds:,} rounds of {round_seconds:g} s are longer than the fleet's trace of "
        f"{mobility.last_second:g} s. Use round_seconds=auto, or lower it or rounds.",
    )


def seconds_to_cross(metres: float, speed: tuple[float, float]) -> float:
    """At the middle of a range of speeds, or 0 for vehicles that stand still."""
    return 2 * metres / sum(speed) if any(speed) else 0.0
