"""One look for all figures. Methods differ in marker as well as colour, for print in grey."""

import math
import textwrap
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from sefl_lightning.report.comparison import Comparison, with_code
from sefl_lightning.report.marks import signs
from sefl_lightning.report.names import assignment, value_text
from sefl_lightning.report.setting import Setting, runs_of

RC: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 5,
    "hatch.linewidth": 0.6,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.constrained_layout.h_pad": 0.06,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # A $ in a name is a dollar.
}
# Okabe and Ito's palette, then Tol's muted one, which also serves methods that have no entry.
BLUE, VERMILION, GREEN, PINK = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, CHARCOAL, GREY = "#E69F00", "#56B4E9", "#333333", "#BBBBBB"
METHOD_LOOKS = {
    "sefl": (BLUE, "o"),
    "tfl": (VERMILION, "s"),
    "hfl": (GREEN, "^"),
    "ftfl": (PINK, "D"),
    "flexible": (ORANGE, "P"),
    "hierfavg": (SKY, "v"),
    "fedavg": (CHARCOAL, "X"),
    "sefl_adaptive": ("#332288", "*"),
    "central": ("#CC6677", "p"),
    "fed3r": ("#117733", "h"),
    "fedncm": ("#999933", "d"),
    "fedprox": ("#882255", "<"),
    "scaffold": ("#44AA99", ">"),
    "fedadam": ("#AA4499", "8"),
    "fedbuff": ("#997700", "H"),
}
SPARE_COLOURS = ("#332288", "#882255", "#999933", "#117733", "#AA4499", "#44AA99", "#CC6677")
SPARE_MARKERS = "<>ph*"
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----")
PANEL_TITLES = {
    "channel.threshold": "threshold {} s",
    "partition.alpha": "α = {}",
    "selection.fraction": "C = {}",
    "topology.share": "RSU share {}",
    "encoder.name": "{}",
    "encoder.code": "{}",
}
MAX_COLUMNS = 4


@dataclass
class Series:
    name: str
    settings: list[Setting]
    colour: str
    marker: str
    dashes: Any
    hatch: str

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "marker": self.marker, "linestyle": self.dashes}

    def within(self, panel: list[Setting]) -> list[Setting]:
        return [setting for setting in self.settings if setting in panel]


def look(method: str) -> tuple[str, str]:
    """Its colour and marker."""
    digest = zlib.crc32(method.encode())
    spare = SPARE_COLOURS[digest % len(SPARE_COLOURS)], SPARE_MARKERS[digest % len(SPARE_MARKERS)]
    return METHOD_LOOKS.get(method, spare)


def styled(named: list[tuple[str, list[Setting]]]) -> list[Series]:
    """A method's first variant has its look. The others take looks that no one here has."""
    own = [look(settings[0].method) for _, settings in named]
    spare = [one for one in METHOD_LOOKS.values() if one[0] not in dict(own)]
    seen: Counter[str] = Counter()
    found = []
    for (name, settings), (colour, marker) in zip(named, own, strict=True):
        turn = seen[colour] % len(DASHES)
        seen[colour] += 1
        if seen[colour] > 1 and spare:
            colour, marker = spare.pop(0)
        label = f"{name} {signs(runs_of(settings))}".rstrip()
        found.append(Series(label, settings, colour, marker, DASHES[turn], HATCHES[turn]))
    return found


def styled_series(comparison: Comparison) -> list[Series]:
    return styled([(comparison.name(settings), settings) for settings in comparison.series()])


def sign_point(axes: Axes, setting: Setting, x: float, y: float, colour: str) -> None:
    """Beside a point of runs that were untrained or stopped early."""
    if text := signs(setting.runs):
        axes.annotate(text, (x, y), xytext=(5, 3), textcoords="offset points", color=colour)


def panel_grid(
    count: int, columns: int = MAX_COLUMNS, share_y: Any = True, panel_width: float = 3.2
) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns, MAX_COLUMNS)
    rows = math.ceil(count / columns)
    size = max(5.2, panel_width * columns + 0.6), 2.4 * rows + 0.9
    figure = Figure(figsize=size, layout="constrained")
    axes = list(figure.subplots(rows, columns, sharey=share_y, squeeze=False).flat)
    for unused in axes[count:]:
        unused.remove()
    for used in axes[:count]:
        used.grid(axis="y")
    return figure, axes[:count]


def panel_title(comparison: Comparison, panel: list[Setting], keys: list[str]) -> str:
    parts = []
    for key in with_code(keys):
        if (value := panel[0].values.get(key)) not in (None, "none"):
            parts.append(PANEL_TITLES[key].format(value_text(value)))
        elif key in keys and len(comparison.levels([key])) > 1:
            parts.append(assignment(key, value))
    return ", ".join(parts)


def label_y(axes: Axes, title: str) -> None:
    """Only the first in a row of panels that share it."""
    spec = axes.get_subplotspec()
    if spec is None or spec.is_first_col():
        axes.set_ylabel(title)


def plain_log_ticks(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    steps = (1.0,) if high / low > 200 else (1.0, 3.0) if high / low > 20 else (1.0, 2.0, 5.0)
    axis.set_major_locator(LogLocator(subs=steps, numticks=7))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(NullFormatter())


def keep_within_percent(axes: Axes) -> None:
    """A few seeds' interval can pass 0 or 100, where no score lies."""
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, 0), min(high, 100.5))


def finish(figure: Figure, legend: dict[str, Artist], note: str) -> Figure:
    """The legend above, and below what was measured, so that the file can travel alone."""
    width, height = figure.get_size_inches()
    note = textwrap.fill(note, int(width * 18))
    height += 0.11 * note.count("\n")
    if legend:
        widest = 0.6 + 0.07 * max(map(len, legend))
        rows = math.ceil(len(legend) / max(1, int(width / widest)))
        columns = math.ceil(len(legend) / rows)
        figure.legend(legend.values(), legend, loc="outside upper center", ncols=columns)
        height += 0.19 * (rows - 1)
        width = max(width, widest)
    figure.supxlabel(note, fontsize=6.5, color="#555555")
    figure.set_size_inches(width, height)
    return figure
