"""From degrees on the globe to metres on the map."""

import numpy as np


class Projection:
    """Azimuthal equidistant on WGS 84: x is east and y is north of the origin."""

    # Further from the origin, distances are stretched by more than 1%.
    REACH_METRES = 1.5e6

    def __init__(self, longitude: float, latitude: float) -> None:
        from pyproj import Proj

        self._project = Proj(proj="aeqd", lon_0=longitude, lat_0=latitude, datum="WGS84")

    def __call__(self, longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
        return np.column_stack(self._project(longitude, latitude))
