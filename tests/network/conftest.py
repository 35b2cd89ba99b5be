"""Components with the defaults of conf/, so that the defaults are under test too."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

from sefl_lightning.network.hardware import Hardware
from sefl_lightning.network.mobility.motion import Motion
from sefl_lightning.network.network import Network
from sefl_lightning.network.scene import Scene
from sefl_lightning.run.components import build
from sefl_lightning.run.options import built_in

CONF = Path(__file__).parents[2] / "conf"


@cache
def defaults(group, option=None):
    own = built_in(group)[option] if option else OmegaConf.load(CONF / "config.yaml")[group]
    return OmegaConf.to_container(OmegaConf.create({group: own}), resolve=True)[group]


@dataclass
class Eastbound:
    """Vehicles at constant speeds on the x axis."""

    starts: np.ndarray
    speeds: np.ndarray
    last_second = np.inf
    sites = np.zeros((1, 2))

    def at(self, round, seconds, vehicles):
        speeds, zeros = self.speeds[vehicles], np.zeros(len(vehicles))
        position = np.c_[self.starts[vehicles] + speeds * seconds, zeros]
        return Motion(position, np.c_[speeds, zeros], zeros, zeros == 0)


def eastbound(starts, speeds):
    return Eastbound(*np.broadcast_arrays(np.array(starts, float), np.array(speeds, float)))


@pytest.fixture(scope="session")
def make():
    def component(group, option=None, vehicles=4, seed=0, **keys):
        if group == "hardware":
            return Hardware(vehicles, seed, **defaults(group) | keys)
        offered = {"vehicles": vehicles, "seed": seed, "mobility": keys.pop("mobility", None)}
        return build(defaults(group, option) | keys, **offered)

    return component


@pytest.fixture(scope="session")
def scene_at():
    """Vehicles at given distances from their stations."""

    def scene(distances, speeds=15, stations=0, round=1, **more):
        count = len(distances)
        motion = eastbound(distances, speeds).at(round, np.zeros(count), np.arange(count))
        station = np.broadcast_to(stations, count)
        alive = np.ones(station.max() + 1, bool)
        return Scene(round, 0.0, motion, station, np.abs(distances, dtype=float), alive, **more)

    return scene


@pytest.fixture
def units_at(make, tmp_path):
    """Roadside units on the x axis."""

    def units(xs, **keys):
        file = tmp_path / "units.csv"
        file.write_text("x,y\n" + "".join(f"{x},0\n" for x in xs))
        return make("topology", "rsu", mobility=None, file=str(file), **keys)

    return units


@pytest.fixture
def road(make, units_at):
    """A network along the x axis. By default every link carries 1 MB a second, with no delay."""

    def network(units, starts, speeds=0, channel=None, **hardware):
        count, mobility = len(starts), eastbound(starts, speeds)
        topology = units_at(units) if units else make("topology", "star", mobility=mobility)
        channel = channel or make(
            "channel", "vehicular", count, level_mbps=[8] * 4, delay_scale=0, reliability=1
        )
        return Network(mobility, topology, channel, make("hardware", None, count, **hardware))

    return network


@pytest.fixture
def write_trace(tmp_path):
    """XML as SUMO writes it, from {time: {vehicle: (x, y, speed)}}."""

    def write(steps):
        lines = ["<fcd-export>"]
        for time, vehicles in steps.items():
            lines.append(f'<timestep time="{time}">')
            for name, (x, y, speed) in vehicles.items():
                lines.append(f'<vehicle id="{name}" x="{x}" y="{y}" speed="{speed}"/>')
            lines.append("</timestep>")
        path = tmp_path / "fcd.xml"
        path.write_text("\n".join([*lines, "</fcd-export>"]))
        return str(path)

    return write
