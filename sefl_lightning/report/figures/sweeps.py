"""A run's outcome against a key that a sweep varies."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sefl_lightning.report.comparison import Comparison, comparisons, sweeps, with_code
from sefl_lightning.report.exhibits import Exhibit, Kind
from sefl_lightning.report.figures import style
from sefl_lightning.report.intervals import Estimate
from sefl_lightning.report.marks import signs
from sefl_lightning.report.measures import unit_of
from sefl_lightning.report.names import value_text
from sefl_lightning.report.setting import Setting
from sefl_lightning.report.study import Study

THRESHOLD, ENCODER, MODEL = "channel.threshold", "encoder.name", "model.name"
BUSY, WAITING = "busy_seconds_a_round", "waiting_seconds_a_round"


@dataclass(frozen=True)
class Chart:
    along: tuple[str, ...]
    x_title: str
    measures: tuple[str, ...]
    panel: str | None = None
    position: Callable[[Setting], float] | None = None
    """Gives lines over a numeric axis. Without it, bars."""
    log_x: bool = False
    log_y: bool = False
    y_title: str | None = None

    @property
    def panels(self) -> list[str]:
        return [self.panel] if self.panel else []


def sweep_figures(study: Study) -> list[Kind]:
    headline = study.headline
    score, stem, name = headline.measure, headline.stem, headline.title

    def kind(stem: str, title: str, explanation: str, *charts: Chart) -> Kind:
        exhibits = [
            Exhibit(one.conditions, one.identity, partial(_draw, one, chart))
            for chart in charts
            for one in _comparisons(study, chart)
        ]
        return Kind(stem, title, explanation, exhibits)

    def by_value(key: str, x_title: str, panel: str, log_x: bool = False) -> Chart:
        return Chart((key,), x_title, (score,), panel, lambda one: one.values[key], log_x)

    def by_density(measure: str, y_title: str) -> list[Chart]:
        return [
            Chart((key,), "Vehicles a km", (measure,), "topology.share", _density, y_title=y_title)
            for key in ("vehicles", "mobility.side", "mobility.block")
        ]

    times = ("compute_seconds_a_round", "communication_seconds_a_round", WAITING)
    networks = {"encoder": ENCODER, "model": MODEL}
    return [
        kind(
            f"{stem}-by-threshold",
            f"{name} by delay threshold",
            "As Fig. 8 of the SeFL paper.",
            by_value(THRESHOLD, "Delay threshold (s)", ENCODER),
        ),
        *(
            kind(
                f"traffic-by-{network}",
                f"Traffic by {network}",
                "As Fig. 9 of the SeFL paper: uplink plus downlink. The set-up comes on top: it is "
                "the model that vehicles hold before round 1.",
                Chart(
                    (key,), network.title(), ("traffic_bytes", "setup_bytes"), THRESHOLD, log_y=True
                ),
            )
            for network, key in networks.items()
        ),
        *(
            kind(
                f"seconds-by-{network}",
                "Simulated seconds a round",
                "As Fig. 10 of the SeFL paper. A round lasts its compute, its communication and "
                "any waiting for the next round.",
                Chart((key,), network.title(), times, THRESHOLD, log_y=True),
            )
            for network, key in networks.items()
        ),
        kind(
            f"{stem}-by-alpha",
            f"{name} by Dirichlet α",
            "As Fig. 11 of the SeFL paper. The smaller α, the more the vehicles' data differ.",
            by_value("partition.alpha", "Dirichlet α (smaller is more skewed)", THRESHOLD, True),
        ),
        kind(
            f"{stem}-by-policy",
            f"{name} by straggler policy",
            "What each method scores under each way of treating late uploads.",
            Chart(("policy",), "Straggler policy", (score,), THRESHOLD),
        ),
        kind(
            f"{stem}-by-loss",
            f"{name} under packet loss",
            "With it, the share of uploads that were lost.",
            Chart(
                ("channel.level_loss",),
                "Packet loss at each link level",
                (score, "lost_share"),
                THRESHOLD,
            ),
        ),
        kind(
            "ablation",
            "Selection and aggregator, apart",
            "The two parts of flexible aggregation, each with and without the other. The "
            "delay is compute and communication, without waiting.",
            Chart(
                ("selection.name", "topology.aggregator"),
                "Selection and aggregator",
                (score, BUSY, WAITING, "joules_a_round"),
            ),
        ),
        kind(
            "delay-by-density",
            "Delay by vehicle density",
            "As Fig. 4 of the flexible-aggregation paper: an edge round's compute and "
            "communication, without waiting.",
            *by_density(BUSY, "Delay (s an edge round)"),
        ),
        kind(
            "energy-by-density",
            "Energy by vehicle density",
            "As Fig. 5 of the flexible-aggregation paper: vehicles and infrastructure together.",
            *by_density("joules_a_round", "Energy (J an edge round)"),
        ),
    ]


def _density(setting: Setting) -> float:
    return setting.values["vehicles"] / (setting.result.get("road_km") or np.nan)


def _comparisons(study: Study, chart: Chart) -> list[Comparison]:
    if chart.along in ((ENCODER,), (MODEL,)):
        # On a base station, costs are worth comparing between methods even with one encoder.
        return [
            one
            for one in comparisons(study, chart.along, chart.panels)
            if all(
                (each.result["model"] == "encoder") == (ENCODER in chart.along)
                for each in one.settings
            )
            and (
                len(one.levels(chart.along)) > 1
                or (len(one.series()) > 1 and one.settings[0].values.get("topology.name") == "star")
            )
        ]
    found = sweeps(study, chart.along, chart.panels)
    if chart.position is _density:
        return [one for one in found if all(each.result.get("road_km") for each in one.settings)]
    return found


def _draw(comparison: Comparison, chart: Chart) -> Figure:
    panels, levels = comparison.levels(chart.panels), comparison.levels(chart.along)
    series = style.styled_series(comparison)
    waits = any(one.shown(WAITING).mean > 0 for one in comparison.settings)
    measures = [measure for measure in chart.measures if measure != WAITING or waits]
    cells = [(measure, panel) for measure in measures for panel in panels]
    # A row for each measure, where that fits.
    in_rows = 1 < len(panels) <= style.MAX_COLUMNS
    width = 3.2 if chart.position else max(2.9, 0.19 * len(levels) * (len(series) + 1))
    columns = len(panels) if in_rows else style.MAX_COLUMNS
    figure, grid = style.panel_grid(len(cells), columns, "row" if in_rows else False, width)
    for axes, (measure, panel) in zip(grid, cells, strict=True):
        (_lines if chart.position else _bars)(axes, chart, measure, panel, levels, series)
        axes.set_title(style.panel_title(comparison, panel, chart.panels))
        axes.set_xlabel(chart.x_title)
        (partial(style.label_y, axes) if in_rows else axes.set_ylabel)(
            chart.y_title or unit_of(measure).title
        )
    for axes, (measure, _) in zip(grid, cells, strict=True):
        _scale_y(axes, chart, measure, comparison)
    legend: dict[str, Artist] = {
        one.name: Line2D([], [], **one.line)
        if chart.position
        else Patch(facecolor=one.colour, hatch=one.hatch, edgecolor="white")
        for one in series
    }
    return style.finish(figure, legend, comparison.note)


def _scale_y(axes: Axes, chart: Chart, measure: str, comparison: Comparison) -> None:
    """The same in all panels of a measure, with room for the bars' numbers."""
    found = [setting.shown(measure) for setting in comparison.settings]
    means = np.nan_to_num([one.mean for one in found])
    margins = np.nan_to_num([one.margin for one in found])
    low, high = (means - margins).min(), (means + margins).max()
    percent = unit_of(measure).is_percent
    if chart.log_y and means.min() > 0 and high > 20 * means.min():
        axes.set_yscale("log")
        axes.set_ylim(means.min() / 3, high * (3 * high / means.min()) ** 0.3)
        style.plain_log_ticks(axes.yaxis)
    elif chart.position and percent:
        room = max(0.06 * (high - low), 0.5)
        axes.set_ylim(low - room, high + room)
        style.keep_within_percent(axes)
    elif (chart.position and measure == comparison.study.headline.measure) or means.min() < 0:
        low, high = (low, high) if chart.position else (low, max(high, 0))
        room = (0.08 if chart.position else 0.25) * ((high - low) or abs(high) or 1)
        axes.set_ylim(low - room, high + room)
    else:
        top = min(high, 100) if percent else high
        axes.set_ylim(0, (top or 1) * (1.08 if chart.position else 1.25))
        if percent and top > 80:
            axes.set_yticks(range(0, 101, 20))


def _lines(
    axes: Axes,
    chart: Chart,
    measure: str,
    panel: list[Setting],
    levels: list[list[Setting]],
    series: list[style.Series],
) -> None:
    assert chart.position
    places = {chart.position(level[0]) for level in levels}
    ticks = sorted(place for place in places if place is not None)
    names = [f"{tick:.4g}" for tick in ticks]
    # A threshold of null waits for ever, so it stands apart, after the numbers.
    beyond = ticks[-1] + 0.3 * ((ticks[-1] - ticks[0]) or ticks[-1])
    if None in places:
        ticks, names = [*ticks, beyond], [*names, "none"]
    if chart.log_x:
        axes.set_xscale("log")
    for number, one in enumerate(series):
        places_of = {
            setting: beyond if (x := chart.position(setting)) is None else x
            for setting in one.within(panel)
        }
        if not (own := sorted(places_of, key=places_of.__getitem__)):
            continue
        found = {setting: setting.shown(measure) for setting in own}
        xs, means, margins = np.array(
            [(places_of[each], found[each].mean, found[each].margin) for each in own]
        ).T
        # Side by side, so that one interval does not hide another.
        shift = (number - (len(series) - 1) / 2) * min(0.012, 0.06 / len(series))
        if chart.log_x:
            xs = xs * (ticks[-1] / ticks[0]) ** shift
        else:
            xs = xs + (ticks[-1] - ticks[0]) * shift
        axes.errorbar(xs, means, margins, capsize=2, elinewidth=0.9, **one.line)
        for setting, x, mean in zip(own, xs, means, strict=True):
            style.sign_point(axes, setting, x, mean, one.colour)
    axes.set_xticks(ticks, names)
    axes.set_xticks([], minor=True)
    axes.margins(x=0.08)


def _bars(
    axes: Axes,
    chart: Chart,
    measure: str,
    panel: list[Setting],
    levels: list[list[Setting]],
    series: list[style.Series],
) -> None:
    width, unit = 0.84 / len(series), unit_of(measure)
    for place, level in enumerate(levels):
        bars = [(one, each) for one in series for each in one.within(panel) if each in level]
        for number, (one, setting) in enumerate(bars):
            found, x = setting.shown(measure), place + (number - (len(bars) - 1) / 2) * width
            axes.bar(x, found.mean, width, color=one.colour, hatch=one.hatch, edgecolor="white")
            if found.margin > 1e-9 * abs(found.mean):
                axes.errorbar(x, found.mean, found.margin, color="black", elinewidth=0.8, capsize=2)
            top = np.nansum([found.mean, found.margin])
            axes.annotate(
                Estimate(found.mean, np.nan).text(unit.decimals) + signs(setting.runs),
                (x, min(top, 100) if unit.is_percent else top),
                xytext=(0, 2),
                textcoords="offset points",
                ha="center",
                va="bottom",
                fontsize=7,
                rotation=90 if len(levels) * len(series) > 5 else 0,
            )
    names = [
        "\n".join(
            textwrap.fill(value_text(values[key]), 14)
            for key in with_code(chart.along)
            if key in values
        )
        for values in (level[0].values for level in levels)
    ]
    axes.set_xticks(range(len(levels)), names, fontsize=8)
    axes.set_xlim(-0.55, len(levels) - 0.45)
