"""Which settings may stand in one figure or table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sefl_lightning.report.names import value_order
from sefl_lightning.report.setting import Setting, grouped
from sefl_lightning.report.study import Study, follows

# Keys that may come with an option. They go along only while the option settles them.
COMPANIONS = {
    "encoder.name": ("encoder._target_", "encoder.weights"),
    "selection.name": tuple(
        f"selection.{key}"
        for key in ("_target_", "min_charge", "min_rows", "min_acceleration", "dwell_seconds")
    ),
}


@dataclass
class Comparison:
    """Settings that differ only in their variant and in the `free` keys."""

    study: Study
    settings: list[Setting]
    free: Collection[str]

    @property
    def conditions(self) -> str:
        first = self.settings[0]
        images = f"{first.result['train_samples']:,} training images"
        return f"{self.study.conditions(first, without=self.free)}, {images}"

    @property
    def identity(self) -> str:
        """The same in any report that holds this comparison."""
        return self.settings[0].key(_but(self.study.condition_keys, self.free))

    @property
    def seeds(self) -> str:
        fewest, most = (pick(len(one.runs) for one in self.settings) for pick in (min, max))
        if most == 1:
            return "One seed, so no intervals."
        count = most if fewest == most else f"{fewest} to {most}"
        return f"Means and 95% intervals over {count} seeds."

    def series(self) -> list[list[Setting]]:
        """A list for each variant, whose members differ in the free keys alone."""
        ordered = sorted(self.settings, key=self.study.variant_order)
        return grouped(ordered, _but(self.study.variant_keys, self.free))

    def name(self, series: list[Setting]) -> str:
        return self.study.variant(series[0], without=self.free)

    def levels(self, keys: Sequence[str]) -> list[list[Setting]]:
        """A list for each combination of these keys' values, in rising order."""
        return sorted(
            grouped(self.settings, keys),
            key=lambda same: [value_order(same[0].values.get(key)) for key in keys],
        )


def comparisons(
    study: Study, along: Sequence[str] = (), panels: Sequence[str] = ()
) -> list[Comparison]:
    """The settings that have the keys `along`, split by all other conditions. Fullest first."""
    settings = [one for one in study.settings if all(key in one.values for key in along)]
    free = {*along, *panels}
    for leader in free & COMPANIONS.keys():
        free |= {key for key in COMPANIONS[leader] if follows(settings, key, [leader])}
    found = [
        Comparison(study, same, free)
        for same in grouped(settings, _but(study.condition_keys, free))
    ]
    return sorted(found, key=_size, reverse=True)


def sweeps(study: Study, along: Sequence[str], panels: Sequence[str] = ()) -> list[Comparison]:
    """The comparisons in which some variant takes several values `along`, within one panel."""

    def moves(series: list[Setting]) -> bool:
        return any(len(grouped(same, along)) > 1 for same in grouped(series, panels))

    found = []
    for comparison in comparisons(study, along, panels):
        moving = [one for series in comparison.series() if moves(series) for one in series]
        swept = {setting.method for setting in moving}
        # A swept method's other variants belong to other sweeps, and would crowd this one.
        kept = [one for one in comparison.settings if one in moving or one.method not in swept]
        if moving:
            found.append(Comparison(study, kept, comparison.free))
    return found


def _size(comparison: Comparison) -> tuple[int, int]:
    rounds = sum(one.result["rounds"] * len(one.runs) for one in comparison.settings)
    return len(comparison.settings), rounds


def _but(keys: list[str], free: Collection[str]) -> list[str]:
    return [key for key in keys if key not in free]
