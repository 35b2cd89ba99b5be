"""The runs that differ in nothing but their seed."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from sefl_lightning.core.errors import require
from sefl_lightning.report.intervals import Estimate, estimate
from sefl_lightning.report.measures import TARGET_COSTS, UNITS, cost_to_reach, measure
from sefl_lightning.report.runs import Run


@dataclass(eq=False)
class Setting:
    runs: list[Run]

    @property
    def result(self) -> dict[str, Any]:
        """For the fields that all seeds share."""
        return self.runs[0].result

    @cached_property
    def values(self) -> dict[str, Any]:
        settings = self.result["settings"]
        return settings | {"codec.name": settings.get("codec.name", "none")}

    @property
    def method(self) -> str:
        return self.result["method"]

    @cached_property
    def measures(self) -> pd.DataFrame:
        """A row for each seed."""
        return pd.DataFrame(map(measure, self.runs), index=[run.seed for run in self.runs])

    def shown(self, name: str) -> Estimate:
        """A measure in the unit that figures and tables use."""
        return estimate(self.measures[name] * UNITS[name].scale)

    def costs_to_reach(self, target: float) -> tuple[int, pd.DataFrame]:
        """How many seeds reached the target, and every seed's costs."""
        reached, costs = zip(*(cost_to_reach(run, target) for run in self.runs), strict=True)
        return sum(reached), pd.DataFrame(costs, columns=list(TARGET_COSTS))

    def key(self, names: Iterable[str]) -> str:
        """Equal for two settings just if they agree in these keys, absent ones included."""
        own = {name: self.values[name] for name in names if name in self.values}
        return json.dumps(own, sort_keys=True)


def settings_of(runs: Iterable[Run]) -> list[Setting]:
    by_hash = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        by_hash[run.result["config_hash"]].append(run)
    for first, *others in by_hash.values():
        for run in others:
            require(
                run.result["settings"] == first.result["settings"]
                and run.result["rounds"] == first.result["rounds"],
                f"{first.folder} and {run.folder} have one config_hash but other settings. "
                "Restore the result.json that was edited.",
            )
    return [Setting(seeds) for seeds in by_hash.values()]


def grouped(settings: Iterable[Setting], names: Iterable[str]) -> list[list[Setting]]:
    """Those that agree in these keys, in order of first appearance."""
    names, groups = list(names), defaultdict(list)
    for setting in settings:
        groups[setting.key(names)].append(setting)
    return list(groups.values())
