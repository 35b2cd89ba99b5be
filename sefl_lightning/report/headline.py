"""The metric by which an objective ranks its runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sefl_lightning.report.measures import Unit, measure_name, unit_of

ACCURACY_TARGETS = (0.8, 0.9)


@dataclass(frozen=True)
class Headline:
    metric: str
    higher_is_better: bool

    @property
    def measure(self) -> str:
        return measure_name(self.metric)

    @property
    def column(self) -> str:
        """In rounds.csv."""
        return f"test_{self.metric}"

    @property
    def unit(self) -> Unit:
        return unit_of(self.measure)

    @property
    def name(self) -> str:
        """Within a sentence."""
        return self.unit.title.removesuffix(" (%)").removeprefix("Test ")

    @property
    def title(self) -> str:
        return self.name[:1].upper() + self.name[1:]

    @property
    def stem(self) -> str:
        """For the names of files."""
        return re.sub(r"[^\w-]+", "_", self.measure)

    @property
    def sign(self) -> int:
        """A score times this is better when it is higher."""
        return 1 if self.higher_is_better else -1

    @property
    def direction(self) -> str:
        return f"{'Higher' if self.higher_is_better else 'Lower'} {self.name} is better."

    def targets(self, asked: Sequence[float] | None) -> list[float]:
        """Those that this metric can take. Only accuracy has defaults."""
        if asked is None:
            return list(ACCURACY_TARGETS) if self.metric == "accuracy" else []
        return [target for target in asked if not self.unit.is_percent or 0 < target <= 1]

    def target_text(self, target: float) -> str:
        return f"{100 * target:g}%" if self.unit.is_percent else f"{target:g}"
